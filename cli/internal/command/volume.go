package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
)

func volumeCommand() *cobra.Command {
	create := &cobra.Command{
		Use: "create NAME", Short: "Make an empty volume", Args: takes(1, 1),
		Example: "  quoll volume create cache && quoll run --volume cache:/root/.cache -- make",
	}
	size := create.Flags().String("size", "", "the `SIZE` that it may grow to (default 20G)")
	create.RunE = withHome(func(home home, _ *cobra.Command, args []string) (err error) {
		s := home.limits.Defaults()
		if *size != "" {
			if s.DiskBytes, err = config.ParseDisk(*size); err != nil {
				return fmt.Errorf("--size: %w", err)
			}
		}
		if err := home.limits.CheckVolume(args[0], s.DiskBytes); err != nil {
			return err
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			return home.CreateVolume(args[0], s.DiskBytes, func(path string) error { return boot.FormatDisk(ctx, path, true) })
		})
	})
	ls := &cobra.Command{Use: "ls", Short: "List volumes", Example: "  quoll volume ls", Args: takes(0, 0)}
	asJSON := jsonFlag(ls)
	ls.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error { return listVolumes(home, *asJSON) })
	rm := &cobra.Command{
		Use: "rm NAME...", Short: "Remove volumes that no VM has, and their data", Example: "  quoll volume rm cache", Args: destroys(1, -1),
		RunE: forEach(func(home home, name string) error { return home.RemoveVolume(name) }),
	}
	return group("volume", "Keep disks that outlive VMs", create, ls, rm)
}

func listVolumes(home home, asJSON bool) error {
	type listed struct {
		Name      string    `json:"name"`
		Bytes     int64     `json:"bytes"`
		UsedBytes int64     `json:"used_bytes"`
		Created   time.Time `json:"created"`
		UsedBy    []string  `json:"used_by"`
	}
	volumes, unreadable := home.Volumes()
	var list []listed
	rows := [][]string{{"NAME", "SIZE", "USED", "CREATED", "USED BY"}}
	for _, v := range volumes {
		users, _ := home.VolumeUsers(v.Name)
		used := store.Used(home.VolumePath(v.Name))
		list = append(list, listed{v.Name, v.Bytes, used, v.Created, append([]string{}, users...)})
		rows = append(rows, []string{v.Name, config.Size(v.Bytes), config.Size(used), when(v.Created), strings.Join(users, ", ")})
	}
	return printList(asJSON, list, rows, unreadable)
}
