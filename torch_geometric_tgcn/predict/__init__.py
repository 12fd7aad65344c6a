"""One call that predicts the labels of a graph's nodes."""
from .causes import Explanation
from .estimators import NodeClassifier, NodePredictor, NodeRegressor

__all__ = ['Explanation', 'NodeClassifier', 'NodePredictor', 'NodeRegressor']
