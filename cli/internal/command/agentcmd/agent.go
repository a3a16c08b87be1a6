// Package agentcmd has the commands that run agents, and that set a project up for them.
package agentcmd

import (
	"fmt"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quoll/cli/internal/agent"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

const dashAdvice = "put -- before what is for the agent, as in `quoll agent claude -- --continue`"

// publishedPort is lax, since it only tells a port from a prompt.
var publishedPort = regexp.MustCompile(`^\s*(\S*:)?\d\S*\s*$`)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	return []*cobra.Command{agentCommand(), initCommand(), trustCommand(), mcpCommand(), keeperCommand()}
}

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent PRESET [--name NAME] [--live] [-d] [FLAGS] [-- ARGS...]",
		Short: "Run claude, codex, another agent or a shell on this folder, in a VM that reaches only the agent's API",
		Long: "Run claude, codex, gemini, opencode, copilot or shell on this folder, " +
			"in a VM that reaches only the agent's API.\n" +
			"In a git repository the agent works in a clone, and elsewhere in review mode. " +
			"Its work waits for `quoll apply`.\n" +
			"The VM keeps the agent's settings and history, and your flags. Run this here again to return to it.\n" +
			"The agent works on if you close its terminal, or leave with Ctrl-P Ctrl-Q.",
		Example: "  quoll agent claude\n" +
			"  quoll agent codex --live --allow @npm --ask\n" +
			"  quoll agent claude --name tests -- -p 'make the tests pass'",
		Annotations: map[string]string{cmdutil.FlagAdvice: dashAdvice + "; see `quoll agent --help` for Quoll's flags"},

		DisableFlagsInUseLine: true,
	}
	set := cmd.Flags()
	name := set.String("name", "", "use the VM `NAME`, so that a second agent has its own")
	inReview := set.Bool("review", false, "hold the agent's changes until you run quoll apply, as a new VM does")
	live := set.Bool("live", false, "let the agent change your files directly; the same as --review=false")
	cmd.MarkFlagsMutuallyExclusive("review", "live")
	tokenInGuest := set.Bool("token-in-guest", false,
		"let the agent log in by itself, which leaves a real token in the VM for it to read")
	var request agent.Request
	set.BoolVarP(&request.Detach, "detach", "d", false, "leave the agent at work in the background")
	set.BoolVar(&request.Update, "update", false,
		"install the newest agent and rebuild the dev container first; its history is kept")
	set.StringArrayVar(&request.UnMCP, "unmcp", nil, "take the MCP server `NAME` out again")
	flags := cmdutil.AddAgentFlags(cmd)
	set.Lookup(string(config.KeyImage)).Usage = "boot your own `IMAGE`; the agent is added to it, unless it has one"
	set.Lookup(string(config.KeyEntrypoint)).Hidden = true

	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if len(args) == 0 || dash == 0 {
			return hint.Wrap(cmdutil.UsageError(cmd), "try `quoll agent claude`")
		}
		if len(args) > 1 && dash != 1 {
			return hint.Wrap(fmt.Errorf("unexpected argument %q", args[1]), dashAdvice)
		}
		request.Preset, request.Args, request.Name, request.Options = args[0], args[1:], *name, flags.Options()
		for _, port := range request.Options.Flags.Values[config.KeyPublish] {
			if !publishedPort.MatchString(port) {
				return hint.Wrap(fmt.Errorf("to Quoll, -p publishes a port, which %q is not", port), dashAdvice)
			}
		}
		set.Visit(func(given *pflag.Flag) { request.HasFlags = request.HasFlags || given.Name != "name" })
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

func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:     agent.KeeperCommand + " NAME",
		Short:   "Keep an agent's session. Only `quoll agent` can start this.",
		Example: "  quoll agent claude -d",
		Hidden:  true,
		Args:    cmdutil.Takes(1, 1),
		RunE:    cmdutil.ForEach(agent.Keep),
	}
}
