package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/doctor"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv"
)

type doctorFlags struct {
	kernel, archive, run string
	noVM                 bool
}

func doctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host can run, and how to fix what it cannot",
		Long: `Looks at the hypervisors, the lab, the guest kernel, disk space and other VMMs, and then boots,
captures and restores a real VM. For that it fetches what a run would. Exits 3 if the in-tree VMM can
run in no way here.`,
		Example: "  clonecheck doctor\n  clonecheck doctor --kernel ./vmlinux\n  clonecheck doctor --archive bug.zip --with-run out/kvm",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.examine(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.kernel, "kernel", "", "the kernel to look at, as for run")
	flags.BoolVar(&f.noVM, "no-vm", false, "only look: boot no Linux, download nothing and change nothing")
	flags.StringVar(&f.archive, "archive", "", "write a new zip file with what a bug report needs")
	flags.StringVar(&f.run, "with-run", "", "add the report and the logs in this output folder to the archive")
	return cmd
}

func (f doctorFlags) examine(cmd *cobra.Command) error {
	archive := doctor.Archive{}
	if _, err := os.Lstat(f.archive); err == nil {
		return fmt.Errorf("--archive %s exists already; name a new file", f.archive)
	}
	if f.run != "" {
		if f.archive == "" {
			return errors.New("--with-run needs --archive")
		}
		if err := archive.AddRun(f.run); err != nil {
			return fmt.Errorf("--with-run: %w", err)
		}
	}
	var said bytes.Buffer
	host := doctor.Host{ProbeKVM: targets.ProbeKVM, DiagnoseMSHV: mshv.Diagnose, MSHVNote: targets.MSHVNote, Kernel: f.kernel}
	if !f.noVM {
		host.Try = doctor.Trial(f.kernel, io.MultiWriter(&said, cmd.ErrOrStderr()))
	}
	canRun := host.Examine(cmd.Context(), io.MultiWriter(&said, cmd.OutOrStdout()), archive)
	if err := cmd.Context().Err(); err != nil {
		return err
	}
	if f.archive != "" {
		archive["doctor.txt"] = said.Bytes()
		archive.AddHost(os.DirFS("/"))
		if err := writeArchive(f.archive, archive); err != nil {
			return fmt.Errorf("--archive: %w", err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "\nThe archive for a bug report is %s.\n", f.archive)
	}
	if !canRun {
		return exit.Unavailable.New("this host cannot run the suite yet; the lines above give the fixes")
	}
	return nil
}

func writeArchive(path string, archive doctor.Archive) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(archive.Write(file, os.Getenv("HOME")), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
