from hpcrl.runtime.entry import main

main("hpcrl.gomoku.app:APP")
