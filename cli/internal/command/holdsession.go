package command

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"quoll/cli/internal/cgroup"
)

// holdSessionCommand is started by package cgroup, which writes the path of a scope to it.
func holdSessionCommand() *cobra.Command {
	return &cobra.Command{
		Use: cgroup.HoldCommand, Short: "Keep a login session open while its VMs run", Hidden: true, Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			const maxPath = 4096
			scope, err := io.ReadAll(io.LimitReader(os.Stdin, maxPath))
			if err == nil {
				cgroup.Hold(string(scope))
			}
			return err
		},
	}
}
