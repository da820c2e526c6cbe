from hpcrl.runtime.entry import main

main("hpcrl.unizero.app:APP")
