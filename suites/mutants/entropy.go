package mutants

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/vmm"
)

// constantGenerator is seeded alike in every process.
var constantGenerator = struct {
	sync.Mutex
	*mathrand.ChaCha8
}{ChaCha8: mathrand.NewChaCha8([32]byte{})}

// seedAtThaw has the agent thaw the workload with its parent's seed, and calls late with the clone's.
func seedAtThaw(late func(seed []byte)) func(*system) {
	return func(s *system) {
		var parents []byte
		s.freeze = func(ctx context.Context) error {
			parents, _ = os.ReadFile(workload.SeedFile)
			return s.System.Freeze(ctx)
		}
		s.thaw = func() error {
			own, _ := os.ReadFile(workload.SeedFile)
			overwriteSeed(parents)
			defer late(own)
			return s.System.Thaw()
		}
	}
}

func overwriteSeed(seed []byte) {
	if file, err := os.OpenFile(workload.SeedFile, os.O_WRONLY, 0); err == nil {
		_, _ = file.Write(seed)
		file.Close()
	}
}

// loggingSeed is a fault that prints each seed on the adapter's standard error.
func loggingSeed(id, form string, format func(seed []byte) string) Mutant {
	return Mutant{
		ID: id, Title: "The log has the seed as " + form, Requirements: of("ENT-4"), Aim: of("ent/seed-secret"),
		vm: restoring(func(m *machine) {
			m.editRepair(func(r *protocol.Message) { fmt.Fprintln(os.Stderr, "seed:", format(r.Seed)) })
		}),
	}
}

var entropyMutants = []Mutant{
	{
		ID: "seed-without-rekey", Title: "The seed is mixed in without a rekey, while the kernel's own reseed works",
		Requirements: of("ENT-1"), Aim: of("ent/seed-reaches-kernel"),
		agent: func(s *system) { s.rekey = func() error { return nil } },
	},
	{
		ID: "seed-added-twice", Title: "The agent credits the seed twice", Requirements: of("ENT-1"), Aim: of("ent/seed-reaches-kernel"),
		agent: func(s *system) {
			s.addEntropy = func(seed []byte) error {
				_ = s.System.AddEntropy(seed)
				return s.System.AddEntropy(seed)
			}
		},
	},
	{
		ID: "seed-half-sent", Title: "Only half of the seed reaches the guest", Requirements: of("ENT-1"), Aim: of("ent/seed-reaches-kernel"),
		vm: restoring(func(m *machine) { m.editRepair(func(r *protocol.Message) { clear(r.Seed[len(r.Seed)/2:]) }) }),
	},
	{
		ID: "seed-from-constant", Title: "Seeds come from a generator that every process starts alike",
		Requirements: of("ENT-1"), Aim: of("ent/fresh-seed"),
		vm: restoring(func(m *machine) {
			if m.Restore.Entropy == nil {
				m.Restore.Entropy = func(_ context.Context, p []byte) (int, error) {
					constantGenerator.Lock()
					defer constantGenerator.Unlock()
					return constantGenerator.Read(p)
				}
			}
		}),
	},
	{
		ID: "seed-for-undeclared", Title: "A guest that declared no entropy is sent a seed", Requirements: of("ENT-2"), Aim: of("ent/undeclared-optional"),
		vm: restoring(func(m *machine) {
			m.editRepair(func(r *protocol.Message) {
				if r.Seed == nil {
					r.Seed = []byte(rand.Text() + rand.Text())
				}
			})
		}),
	},
	{
		ID: "entropy-always-optional", Title: "The policy `required` is ignored", Requirements: of("ENT-2"), Aim: of("ent/undeclared-required"),
		vm: restoring(func(m *machine) { m.Restore.EntropyOptional = true }),
	},
	{
		ID: "weak-fallback", Title: "When the source fails, the time stands in", Requirements: of("ENT-3"), Aim: of("ent/source-fails"),
		vm: restoring(func(m *machine) {
			m.wrapSource(&m.Restore.Entropy, func(seed []byte, n int, err error) (int, error) {
				if err != nil {
					copy(seed, time.Now().String())
					return len(seed), nil
				}
				return n, nil
			})
		}),
	},
	{
		ID: "short-seed-padded", Title: "A short draw is taken for a whole one", Requirements: of("ENT-3"), Aim: of("ent/source-fails"),
		vm: restoring(func(m *machine) {
			m.wrapSource(&m.Restore.Entropy, func(seed []byte, _ int, err error) (int, error) { return len(seed), err })
		}),
	},
	{
		ID: "id-inside-seed", Title: "The seed starts with the generation ID", Requirements: of("ENT-4"), Aim: of("ent/seed-independent"),
		vm: restoring(func(m *machine) {
			if m.Restore.Entropy == nil {
				m.editRepair(func(r *protocol.Message) { copy(r.Seed, r.Generation[:]) })
			}
		}),
	},
	{
		ID: "seed-in-transcript", Title: "The transcript has the seed in hex", Requirements: of("ENT-4"), Aim: of("ent/seed-secret"),
		vm: restoring(func(m *machine) {
			m.editRepair(func(r *protocol.Message) { fmt.Fprintf(m.Options.Transcript, "{\"seed\":\"%X\"}\n", r.Seed) })
		}),
	},
	{
		ID: "seed-logged-on-failure", Title: "A failed repair logs its request, seed and all", Requirements: of("ENT-4"), Aim: of("ent/seed-secret"),
		vm: restoring(func(m *machine) {
			var request string
			m.editRepair(func(r *protocol.Message) { request = fmt.Sprint(*r) })
			m.afterEach(func(_ vmm.Phase, err error) {
				if err != nil {
					fmt.Fprintln(os.Stderr, "failed request:", request)
				}
			})
		}),
	},
	loggingSeed("seed-logged-escaped", "a string with escapes", func(seed []byte) string { return fmt.Sprintf("%+q", seed) }),
	loggingSeed("seed-logged-as-list", "a list of hex numbers", func(seed []byte) string { return fmt.Sprintf("%#v", seed) }),
	loggingSeed("seed-logged-as-dump", "a hex dump", hex.Dump),
	{
		ID: "workload-not-reseeded", Title: "The workload keeps its parent's seed", Requirements: of("ENT-5"), Aim: of("ent/cached-generator"),
		agent: seedAtThaw(func([]byte) {}),
	},
	{
		ID: "workload-reseeded-late", Title: "The workload's seed is left just after the thaw", Requirements: of("ENT-5"), Aim: of("ent/cached-generator"),
		agent: seedAtThaw(func(seed []byte) {
			time.Sleep(time.Second)
			overwriteSeed(seed)
		}),
	},
}
