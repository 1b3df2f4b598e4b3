from aranya.cli import main

raise SystemExit(main())
