package inject

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness/observer"
)

func TestASampleHasTheEndsOfEachActionAndTheLargestFile(t *testing.T) {
	write := func(file string, bytes int64) observer.Step {
		return observer.Step{Action: observer.Write, File: file, Bytes: bytes}
	}
	rename := observer.Step{Action: observer.Rename, File: "snapshot", Nth: 1}
	steps := []observer.Step{write("vcpu", 9), write("irqchip", 9), write("memory", 900), rename, write("serial", 9), write("pci", 9)}
	assert.Equal(t, []observer.Step{steps[0], steps[2], rename, steps[5]}, sampleSteps(steps, steps[2]))
}
