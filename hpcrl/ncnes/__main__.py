from hpcrl.runtime.entry import main

main("hpcrl.ncnes.app:APP")
