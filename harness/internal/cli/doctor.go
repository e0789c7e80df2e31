package cli

import (
	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/doctor"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv"
)

func doctorCommand() *cobra.Command {
	host := doctor.Host{ProbeKVM: targets.ProbeKVM, DiagnoseMSHV: mshv.Diagnose, MSHVNote: targets.MSHVNote}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host can run, and how to fix what it cannot",
		Long: `Looks at the hypervisors, the lab, the guest kernel, disk space and other VMMs. It changes nothing,
downloads nothing and boots no Linux. Exits 3 if the in-tree VMM can run in no way here.`,
		Example: "  clonecheck doctor\n  clonecheck doctor --kernel ./vmlinux",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !host.Examine(cmd.Context(), cmd.OutOrStdout()) {
				return exit.Unavailable.New("this host cannot run the suite yet; the lines above give the fixes")
			}
			return cmd.Context().Err()
		},
	}
	cmd.Flags().StringVar(&host.Kernel, "kernel", "", "the kernel to look at, as for run")
	return cmd
}
