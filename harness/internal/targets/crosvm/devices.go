package crosvm

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// deviceArgs adds the NIC, and leaves the entropy device out unless it is wanted. Every VM has a balloon.
func deviceArgs(l external.Launch) (list []string) {
	if nic, found := l.Device(adapter.NIC); found {
		list = append(list, "--net", "tap-name="+external.TapName(nic))
	}
	if _, found := l.Device(adapter.RNG); !found {
		list = append(list, "--no-rng")
	}
	return list
}

func (d *driver) SetBalloon(ctx context.Context, size, _ int) error {
	return d.request(ctx, "BalloonCommand", external.Object{"Adjust": external.Object{"num_bytes": size << 20, "wait_for_success": false}})
}

// FreeBytes waits for the guest, since crosvm asks it only now.
func (d *driver) FreeBytes(ctx context.Context) (uint64, error) {
	text, err := d.exchange(ctx, external.Object{"BalloonCommand": "Stats"})
	if err != nil {
		d.Close()
		return 0, fmt.Errorf("BalloonCommand: %w", err)
	}
	var answer struct {
		BalloonStats *struct {
			Stats struct {
				Free uint64 `json:"free_memory"`
			}
		}
	}
	if json.Unmarshal([]byte(text), &answer) != nil || answer.BalloonStats == nil {
		return 0, fmt.Errorf("BalloonCommand: it answered %.200q%s", text, d.process.Said())
	}
	return answer.BalloonStats.Stats.Free, nil
}
