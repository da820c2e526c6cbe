# SAE-RL's Basic autoencoder: 500 epochs on images of 256 pixels, which wants a GPU. First:
#   mpiexec -n 16 hpcrl robot collect runs/push-images configs/robot/push_reference.yaml
run:
  dir: runs/push-autoencoder
  steps: 2_000_000
dataset:
  dir: runs/push-images
