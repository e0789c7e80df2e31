package firecracker

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

const hugePagePool = "/sys/kernel/mm/hugepages/hugepages-2048kB"

// fitHugePages limits guests to what the host's pool can hold. Firecracker reserves no pages, so a guest would
// otherwise die when the pool runs out.
func fitHugePages(d *adapter.Description, pool string) error {
	count := func(name string) int {
		text, _ := os.ReadFile(filepath.Join(pool, name)) // A kernel without huge pages has none.
		pages, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return pages
	}
	const pageMiB, needed = 2, harness.GuestsAtOnce * harness.DefaultMemoryMiB / 2
	free := count("free_hugepages") - count("resv_hugepages")
	if free < needed {
		return fmt.Errorf("it needs %d free huge pages of 2 MiB, and the host has %d; run `sudo sysctl vm.nr_hugepages=%d`",
			needed, free, count("nr_hugepages")+needed-free)
	}
	d.MaxMemoryMiB = free * pageMiB / harness.GuestsAtOnce
	return nil
}
