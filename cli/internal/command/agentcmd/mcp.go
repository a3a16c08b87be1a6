package agentcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/mcpserver"
	"quoll/cli/internal/vm"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp [FLAGS]",
		Short: "Offer sandboxes to an agent on the host, as an MCP server on stdio",
		Long: "Offer sandboxes to an agent on the host, as an MCP server on stdio.\n" +
			"Each sandbox gets these flags, and the agent can add nothing to them.",
		Example:               "  claude mcp add quoll -- quoll mcp --image node:22 --allow @npm --files ./exchange",
		Args:                  cmdutil.Takes(0, 0),
		DisableFlagsInUseLine: true,
	}
	files := cmd.Flags().String("files", "", "let the agent copy to and from `FOLDER`, and no other of the host's")
	spare := cmd.Flags().Bool("spare", true, "keep the next sandbox started; --spare=false saves its memory")
	flags := cmdutil.AddVMFlags(cmd)
	copyFlags := cmdutil.AddCopyFlags(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, _ []string) error {
		record, err := configure.NewRecord(cmd.Context(), m, flags.Options(), nil)
		if err != nil {
			return err
		}
		m.LongLived = true
		server := &mcpserver.Server{Version: cmdutil.Release, Manager: m, Record: record, KeepsSpare: *spare}
		// The limits judge --files as they would a writable share.
		access := record.Settings
		if *files != "" {
			part, err := config.NewLayer(setting.Values{config.KeyShare: {*files + ":/files:rw"}}).Part()
			if err != nil {
				return fmt.Errorf("--files: %w", errors.Unwrap(err))
			}
			server.Files = part.Shares[0].Host
			access.Shares = slices.Concat(access.Shares, part.Shares)
		}
		server.Copier, err = copyFlags.Copier(m, record.Settings)
		if err != nil {
			return err
		}
		if err := m.CheckUsable(access); err != nil {
			return err
		}
		return exit.UntilSignal(func(ctx context.Context) error { return server.Run(ctx, &mcp.StdioTransport{}) })
	})
	return cmd
}
