package repair

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// maxNotes for each step keeps the acknowledgement within the size of a message.
const maxNotes = 6

type notesKey struct{}

// notes is what one repair has to tell the host beside its steps' statuses.
type notes struct {
	mu     sync.Mutex
	byStep map[protocol.Step][]string
}

// Note has the repair's result say what a step left as it was in the source. It takes the context of a PostRestore
// hook, and does nothing with another.
func Note(ctx context.Context, step protocol.Step, texts ...string) {
	if n, ok := ctx.Value(notesKey{}).(*notes); ok {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, text := range texts {
			n.byStep[step] = append(n.byStep[step], fmt.Sprintf("%.300s", text))
		}
	}
}

func withNotes(ctx context.Context) (context.Context, *notes) {
	n := &notes{byStep: map[protocol.Step][]string{}}
	return context.WithValue(ctx, notesKey{}, n), n
}

func (n *notes) addTo(results []protocol.StepResult) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range results {
		texts := slices.Clone(n.byStep[results[i].Step])
		if len(texts) > maxNotes {
			texts = append(texts[:maxNotes], fmt.Sprintf("and %d more", len(texts)-maxNotes))
		}
		results[i].Notes = texts
	}
}
