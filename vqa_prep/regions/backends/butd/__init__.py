"""Anderson's bottom-up attention network: Faster R-CNN on ResNet-101, as Caffe ran it."""
