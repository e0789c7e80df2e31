package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// snapshotSummary is what `vm inspect --json` prints. Scripts rely on its names.
type snapshotSummary struct {
	Backend        string               `json:"backend"`
	Model          string               `json:"model"`
	Captured       time.Time            `json:"captured"`
	Generation     protocol.Generation  `json:"generation"`
	ClockPolicy    contract.ClockPolicy `json:"clock_policy"`
	VPs            int                  `json:"vps"`
	Online         int                  `json:"online"`
	MemoryBytes    uint64               `json:"memory_bytes"`
	MemoryVerified bool                 `json:"memory_verified"`
	DiskBytes      int64                `json:"disk_bytes"`
	Prepared       bool                 `json:"prepared"`
	Capabilities   []protocol.Step      `json:"capabilities"`
	CPU            struct {
		Vendor       string   `json:"vendor"`
		Profile      string   `json:"profile"`
		TSCKilohertz uint64   `json:"tsc_khz"`
		Features     []string `json:"features"`
	} `json:"cpu"`
}

func inspectCommand() *cobra.Command {
	var verify, asJSON bool
	cmd := &cobra.Command{
		Use:     "inspect DIR",
		Short:   "Describe a snapshot",
		Long:    "Describes a snapshot, and exits 1 if it is damaged. It needs no hypervisor.",
		Example: "  clonecheck vm inspect snap --verify\n  clonecheck vm inspect snap --json | jq .cpu.features",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := inspect(args[0], verify)
			if err != nil {
				return exit.Failed.Wrap(err)
			}
			if !asJSON {
				return s.print(cmd.OutOrStdout())
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(s)
		},
	}
	cmd.Flags().BoolVar(&verify, "verify", false, "also read all of the memory and the disk, and check their checksums")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func inspect(dir string, verify bool) (*snapshotSummary, error) {
	saved, err := snapshot.Open(dir)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	state := &saved.State
	if err := state.CheckVPs(); err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", dir, err)
	}
	if verify {
		if err := saved.Verify(); err != nil {
			return nil, err
		}
	}
	s := &snapshotSummary{
		Backend: state.Backend, Model: state.Model, Captured: state.Clock.Host, Generation: state.Generation,
		ClockPolicy: state.Clock.Policy, VPs: state.Topology.Capacity, Online: state.Topology.Online,
		MemoryBytes: state.Memory.Bytes, MemoryVerified: verify, Prepared: state.Guest != nil, Capabilities: []protocol.Step{},
	}
	if state.Disk != nil {
		s.DiskBytes = state.Disk.Bytes
	}
	if s.Prepared {
		s.Capabilities = append(s.Capabilities, state.Guest.Capabilities...)
	}
	s.CPU.Vendor, s.CPU.Profile, s.CPU.TSCKilohertz, s.CPU.Features = state.CPU.Vendor(), state.CPU.Profile, state.CPU.TSCKilohertz, state.CPU.Features()
	return s, nil
}

func (s *snapshotSummary) print(w io.Writer) error {
	memory, agent := "not read (--verify does that)", "not prepared, so its clones need --no-repair"
	if s.MemoryVerified {
		memory = "checksum verified"
	}
	if s.Prepared {
		agent = "prepared; can repair " + strings.Trim(fmt.Sprint(s.Capabilities), "[]")
	}
	disk := "none"
	if s.DiskBytes > 0 {
		disk = fmt.Sprintf("%d KiB, %s", s.DiskBytes>>10, memory)
	}
	for _, row := range [][2]string{
		{"backend", fmt.Sprintf("%s, with the %s devices", s.Backend, s.Model)},
		{"captured", s.Captured.Format(time.RFC3339)},
		{"generation", s.Generation.String()},
		{"clock policy", string(s.ClockPolicy)},
		{"VPs", fmt.Sprintf("%d online of %d", s.Online, s.VPs)},
		{"memory", fmt.Sprintf("%d MiB, %s", s.MemoryBytes>>20, memory)},
		{"disk", disk},
		{"guest", agent},
		{"CPU", fmt.Sprintf("%s, %d features, TSC at %d kHz", s.CPU.Vendor, len(s.CPU.Features), s.CPU.TSCKilohertz)},
		{"CPU profile", cmp.Or(s.CPU.Profile, "none")},
	} {
		if _, err := fmt.Fprintf(w, "%-13s %s\n", row[0], reports.Printable(row[1])); err != nil {
			return err
		}
	}
	return nil
}
