package snapshot_test

import (
	"context"
	"fmt"
	"log"

	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

func ExampleOpen() {
	saved, err := snapshot.Open("testdata/format-1")
	if err != nil {
		log.Fatal(err)
	}
	defer saved.Close()
	fmt.Println("VPs:", saved.State.Topology.Capacity)
	fmt.Println("bytes of RAM:", saved.State.Memory.Bytes)
	fmt.Println("damage:", saved.CheckMemory(context.Background()))
	// Output:
	// VPs: 2
	// bytes of RAM: 12288
	// damage: <nil>
}
