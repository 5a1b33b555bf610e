"""The layers, by family."""
# ruff: noqa: F403

from oarlock.nn.layer.activation import *
from oarlock.nn.layer.common import *
from oarlock.nn.layer.container import *
from oarlock.nn.layer.conv import *
from oarlock.nn.layer.layers import *
from oarlock.nn.layer.loss import *
from oarlock.nn.layer.norm import *
from oarlock.nn.layer.padding import *
from oarlock.nn.layer.pooling import *
from oarlock.nn.layer.rnn import *
from oarlock.nn.layer.transformer import *
from oarlock.nn.layer.vision import *
