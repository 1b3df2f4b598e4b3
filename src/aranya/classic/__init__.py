"""AdaBoost, Friedman's gradient boosting and born-again trees."""
