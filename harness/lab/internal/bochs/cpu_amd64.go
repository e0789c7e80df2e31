package bochs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
)

// Ice Lake is the newest model that works: later servers need XFD, which Bochs lacks. Ivy Bridge has x86-64-v2 and not v3,
// and is the oldest with RDRAND, without which the lab would have no entropy.
const iceLake, ivyBridge = "corei7_icelake_u", "corei7_ivy_bridge_3770k"

var models = []string{iceLake, ivyBridge}

const minIPS, maxIPS = 100_000_000, 2_000_000_000

// cpu is a value of Boot.CPU, in the words of Bochs's own cpu line: MODEL[,count=N][,ips=N].
type cpu struct {
	model string
	count int
	// ips is the number of instructions in one of the lab's seconds, and so also the TSC's rate.
	ips int
}

func (c cpu) String() string { return fmt.Sprintf("%s,count=%d,ips=%d", c.model, c.count, c.ips) }

func parseCPU(text string) (cpu, error) {
	parts := strings.Split(text, ",")
	c := cpu{model: parts[0], count: 2, ips: 400_000_000}
	if c.model == emulator.DefaultCPU {
		c.model = iceLake
	}
	if !slices.Contains(models, c.model) {
		return c, fmt.Errorf("the Intel lab has no model %q; use %s, %s", c.model, emulator.DefaultCPU, strings.Join(models, " or "))
	}
	for _, part := range parts[1:] {
		name, value, _ := strings.Cut(part, "=")
		n, err := strconv.Atoi(value)
		switch {
		case err == nil && name == "count" && 1 <= n && n <= 8:
			c.count = n
		case err == nil && name == "ips" && minIPS <= n && n <= maxIPS && n%1e6 == 0:
			c.ips = n
		default:
			return c, fmt.Errorf("the Intel lab does not take %q; use count=1 to 8, or ips=%d to %d in whole millions", part, minIPS, maxIPS)
		}
	}
	return c, nil
}
