package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/mcpserver"
	"quoll/cli/internal/store"
	"quoll/cli/internal/transfer"
)

// longestCommand is how long a command may run for an MCP client, unless --timeout says otherwise.
const longestCommand = time.Hour

func mcpCommand() *cobra.Command {
	var f flags
	var limits copyLimits
	cmd := &cobra.Command{
		Use: "mcp [FLAGS]", DisableFlagsInUseLine: true, Args: takes(0, 0), Short: "Offer sandboxes to an agent on the host, as an MCP server on stdio",
		Long:    "Offer sandboxes to an agent on the host, as an MCP server on stdio.\nEach sandbox gets these flags, and the agent can add nothing to them.",
		Example: "  claude mcp add quoll -- quoll mcp --image node:22 --allow @npm --files ./exchange",
	}
	files := cmd.Flags().String("files", "", "let the agent copy to and from `FOLDER`, and no other of the host's")
	f.addVM(cmd)
	limits.add(cmd)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, _ []string) error {
		// The settings are resolved once, so a sandbox that changes a file which they came from gains nothing.
		record, err := f.record(cmd.Context(), home, nil)
		if err != nil {
			return err
		}
		reach := record.Settings
		if *files != "" {
			folder, err := config.Layer{Share: []string{*files + ":/files:rw"}}.Part()
			if err != nil {
				return fmt.Errorf("--files: %w", errors.Unwrap(err))
			}
			*files, reach.Shares = folder.Shares[0].Host, slices.Concat(reach.Shares, folder.Shares)
		}
		copier, err := limits.copier(home, record.Settings)
		if err := cmp.Or(err, home.checkUsable(reach)); err != nil {
			return err
		}
		shown := record.Settings
		shown.Env = nil // Their values may be the user's.
		server := &mcpserver.Server{
			Version: release, Reach: shown.Lines(), Files: *files, Timeout: cmp.Or(record.Settings.Timeout(), longestCommand),
			Start: func(ctx context.Context) (mcpserver.Sandbox, error) { return startSandbox(ctx, home, record, copier) },
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error { return server.Run(ctx, &mcp.StdioTransport{}) })
	})
	return cmd
}

func startSandbox(ctx context.Context, home home, record store.Record, copier transfer.Copier) (mcpserver.Sandbox, error) {
	record.ID, record.Created, record.Ephemeral = newID(), time.Now().UTC(), true
	name, e := "mcp-"+record.ID[:8], &ephemeral{}
	if err := e.launch(ctx, home, name, record); err != nil {
		e.end()
		return mcpserver.Sandbox{}, err
	}
	finish, err := home.attendClones(ctx, e.Claim.VM, record.Settings)
	if err != nil {
		e.end()
		return mcpserver.Sandbox{}, err
	}
	copier.VM, copier.Owner = e.Claim.VM, e.Record.User()
	silence := home.announceQuestions(copier.VM, record, true)
	var reading sync.Mutex
	var cursor store.Cursor
	return mcpserver.Sandbox{
		Copier: copier, Folder: record.CommandFolder,
		Copied: func(source, destination string, err error) error {
			return home.copied(name, record.ID, source, destination, err)
		},
		Blocked: func() []string {
			reading.Lock()
			defer reading.Unlock()
			lines, _ := home.Journal(name).Read(&cursor) // The command's own result matters more.
			return blockedNotes(lines)
		},
		End: func() error {
			ending, cancel := context.WithTimeout(context.Background(), saveTimeout)
			defer cancel()
			home.rescueClones(ending, e.Claim.VM, record.Settings, finish(ending, true))
			silence()
			err := e.flush(nil, attach.Result{})
			warn(err)
			e.end()
			home.reportHeld(name)
			return err
		},
	}, nil
}
