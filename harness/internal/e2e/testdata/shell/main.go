// Shell is the init of a guest whose workload is a shell on the third serial line.
package main

import (
	"log"
	"os"
	"os/exec"

	"github.com/clonecheck/clonecheck/initramfs/early"
)

func main() {
	if err := early.Setup(); err != nil {
		log.Fatal(err)
	}
	agent := exec.Command("/bin/clonecheck-agent", "--", "/bin/sh", "-c", "{ echo the shell is up; /bin/sh >&0 2>&0; } <>/dev/ttyS2")
	agent.Stdout, agent.Stderr = os.Stdout, os.Stderr
	log.Fatal(agent.Run())
}
