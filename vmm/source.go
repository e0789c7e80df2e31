package vmm

import (
	"context"
	"errors"
	"fmt"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Source supplies generation IDs or seeds. Nil is the operating system's generator.
type Source = protocol.Random

// sourceError blames a source for its failure, unless the caller cancelled.
func sourceError(cause Cause, name string, err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return because(cause, fmt.Errorf("the %s source failed: %w", name, err))
}

func (m *Machine) drawGeneration(ctx context.Context, parent protocol.Generation) error {
	drawn, err := m.options.Generations.Draw(ctx, len(m.generation))
	if err == nil {
		switch m.generation = protocol.Generation(drawn); {
		case m.generation.IsZero():
			err = errors.New("it returned zero")
		case m.generation == parent:
			err = errors.New("it returned the parent's ID")
		default:
			return nil
		}
	}
	return sourceError(CauseGenerationSource, "generation ID", err)
}
