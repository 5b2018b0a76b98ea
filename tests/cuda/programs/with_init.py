"""Training with the one edit that `nsys profile` needs."""

import train

import pyprof

pyprof.init()
train.main("float32")
