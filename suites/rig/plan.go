package rig

import (
	"encoding/json"
	"os"

	"github.com/clonecheck/clonecheck/harness"
)

// SavePlan leaves a command's settings beside its guest, for a case to load, and returns the file.
func SavePlan(guest harness.Guest, plan any) (string, error) {
	text, err := json.Marshal(plan)
	if err != nil {
		return "", err
	}
	return planFile(guest), os.WriteFile(planFile(guest), text, 0o600)
}

// LoadPlan returns what SavePlan left.
func LoadPlan[Plan any](t *harness.T) (plan Plan) {
	text, err := os.ReadFile(planFile(t.Guest))
	t.Try(err)
	t.Try(json.Unmarshal(text, &plan))
	return plan
}

func planFile(guest harness.Guest) string { return guest.Initramfs + ".plan.json" }
