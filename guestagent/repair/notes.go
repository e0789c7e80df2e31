package repair

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// maxNotes is the most that a step lists.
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

// addTo gives each step as many of its notes as fit into the acknowledgement.
func (n *notes) addTo(ack *protocol.Message) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for kept := maxNotes; len(n.byStep) > 0 && kept >= 0; kept-- {
		for i, result := range ack.Steps {
			texts := slices.Clone(n.byStep[result.Step])
			if len(texts) > kept {
				texts = append(texts[:kept], fmt.Sprintf("and %d more", len(texts)-kept))
			}
			ack.Steps[i].Notes = texts
		}
		if ack.Fits() {
			return
		}
	}
}
