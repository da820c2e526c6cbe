from hpcrl.runtime.entry import main

main("hpcrl.robot.app:APP")
