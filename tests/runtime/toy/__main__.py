from hpcrl.runtime.entry import main

main("tests.runtime.toy.app:APP")
