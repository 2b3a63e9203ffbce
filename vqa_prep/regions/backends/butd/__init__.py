"""Anderson's bottom-up attention network: Faster R-CNN on ResNet-101, as Caffe ran it.

The backbone turns an image into a map of cells, the output of ResNet's stage res4. A proposal
network suggests boxes, called RoIs. Each RoI is pooled from the map into four 7x7 *grids* (see
`pooling`), and ResNet's last stage, res5, turns those into its feature.
"""
