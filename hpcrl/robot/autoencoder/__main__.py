from hpcrl.runtime.entry import main

main("hpcrl.robot.autoencoder.app:APP")
