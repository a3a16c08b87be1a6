package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/client"
	"quoll/cli/internal/store"
	"quoll/cli/internal/verify"
	"quoll/schemas/control"
)

// A verified is one running VM, compared with its policies.
type verified struct {
	Name      string          `json:"name"`
	Processes []verify.Report `json:"processes"`

	record  store.Record
	session store.Session
	status  control.Status
}

func (v verified) differs() bool {
	return slices.ContainsFunc(v.Processes, func(r verify.Report) bool { return len(r.Differences) > 0 })
}

// verifyRunning passes over the VMs that are stopped. One that does not answer has processes unaccounted for.
func verifyRunning(home home, vms []store.VM) ([]verified, error) {
	results := []verified{}
	for _, vm := range vms {
		status := client.Status(vm)
		if status.State != control.Running && status.State != control.Paused && status.State != client.Unresponsive {
			continue
		}
		record, recordErr := vm.InForce()
		session, sessionErr := vm.Session()
		if err := errors.Join(recordErr, sessionErr); err != nil {
			return nil, err
		}
		machine, err := home.machine(record)
		if err != nil {
			return nil, err
		}
		reports := []verify.Report{{Role: "supervisor", Differences: []string{"it does not answer"}, Unseen: []string{"every process"}}}
		if status.State != client.Unresponsive {
			if reports, err = verify.VM(machine, vm, session, status); err != nil {
				return nil, err
			}
		}
		results = append(results, verified{vm.Name, reports, record, session, status})
	}
	return results, nil
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify NAME|--all", DisableFlagsInUseLine: true, Args: takes(0, 1), Example: "  quoll policy verify dev",
		Short: "Compare a running VM's processes with their policies, through /proc",
	}
	asJSON := jsonFlag(cmd)
	all := cmd.Flags().Bool("all", false, "verify every running VM")
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		if *all == (len(args) == 1) {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		vms, err := home.VMs()
		if !*all {
			vms = make([]store.VM, 1)
			vms[0], err = home.VM(args[0])
		}
		if err != nil {
			return err
		}
		results, err := verifyRunning(home, vms)
		if err != nil {
			return err
		} else if len(results) == 0 && !*all {
			return notRunning(args[0])
		}
		differs := slices.ContainsFunc(results, verified.differs)
		if *asJSON {
			return found(differs, printJSON(results))
		}
		rows := [][]string{{"VM", "PROCESS", "PID", "FINDING"}}
		for _, vm := range results {
			for _, r := range vm.Processes {
				for _, difference := range r.Differences {
					rows = append(rows, []string{vm.Name, r.Role, fmt.Sprint(r.Pid), "DIFFERS: " + difference})
				}
				if len(r.Differences) == 0 {
					rows = append(rows, []string{vm.Name, r.Role, fmt.Sprint(r.Pid), "matches its policy"})
				}
				rows = append(rows, []string{"", "", "", "/proc does not show " + strings.Join(r.Unseen, "; ")})
			}
		}
		return found(differs, printTable(rows))
	})
	return cmd
}
