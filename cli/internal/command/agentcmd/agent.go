// Package agentcmd has the commands that run agents, and that set a project up for them.
package agentcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"quoll/cli/internal/agent"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	return []*cobra.Command{agentCommand(), initCommand(), trustCommand(), mcpCommand()}
}

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent PRESET [--name NAME] [--live] [FLAGS] [-- ARGS...]",
		Short: "Run claude, codex or gemini on this folder, in a VM that reaches only the agent's API",
		Long: "Run claude, codex or gemini on this folder, in a VM that reaches only the agent's API.\n" +
			"In a git repository the agent works in a clone, and elsewhere in review mode. " +
			"Its work waits for `quoll apply`.\n" +
			"The VM keeps the agent's settings and history, and your flags. Run this here again to return to it.",
		Example: "  quoll agent claude\n" +
			"  quoll agent codex --live --allow @npm --ask\n" +
			"  quoll agent claude --name tests -- -p 'make the tests pass'",
		DisableFlagsInUseLine: true,
	}
	set := cmd.Flags()
	name := set.String("name", "", "use the VM `NAME`, so that a second agent has its own")
	inReview := set.Bool("review", false, "hold the agent's changes until you run quoll apply, as a new VM does")
	live := set.Bool("live", false, "let the agent change your files directly; the same as --review=false")
	cmd.MarkFlagsMutuallyExclusive("review", "live")
	tokenInGuest := set.Bool("token-in-guest", false,
		"let the agent log in by itself, which leaves a real token in the VM for it to read")
	flags := cmdutil.AddVMFlags(cmd)
	set.Lookup(string(config.KeyImage)).Usage = "boot your own `IMAGE`, which has the agent in it"
	set.Lookup(string(config.KeyEntrypoint)).Hidden = true

	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if len(args) == 0 || dash == 0 {
			return hint.Wrap(cmdutil.UsageError(cmd), "try `quoll agent claude`")
		}
		if len(args) > 1 && dash != 1 {
			return hint.Wrap(fmt.Errorf("unexpected argument %q", args[1]), "put -- before what is for the agent")
		}
		request := agent.Request{Preset: args[0], Args: args[1:], Name: *name, Options: flags.Options()}
		if set.Changed("review") {
			request.Review = inReview
		}
		if set.Changed("live") {
			request.Review = new(!*live)
		}
		if set.Changed("token-in-guest") {
			request.TokenInGuest = tokenInGuest
		}
		return agent.Run(m, request)
	})
	return cmd
}
