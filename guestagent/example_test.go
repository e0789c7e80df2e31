package guestagent_test

import (
	"context"
	"log"
	"os"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// This is the main function of an agent with a hook of its own. It runs only inside a guest.
func ExampleRun() {
	writeInstanceID := func(_ context.Context, event repair.Event) error {
		if event.Kind != repair.PostRestore {
			return nil
		}
		return os.WriteFile("/run/instance-id", []byte(event.Identity.MachineID), 0o644)
	}
	err := guestagent.Run(guestagent.Options{
		Workload: []string{"/usr/bin/server", "--port", "8080"},
		Hooks:    []repair.Hook{writeInstanceID},
	})
	if err != nil {
		log.Fatal(err)
	}
}
