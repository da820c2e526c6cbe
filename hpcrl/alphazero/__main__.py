from hpcrl.runtime.entry import main

main("hpcrl.alphazero.app:APP")
