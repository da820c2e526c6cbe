from hpcrl.runtime.entry import main

main("hpcrl.actor_critic.app:APP")
