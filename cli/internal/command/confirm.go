package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/prompt"
)

// This file has the checks of the commands that destroy something.

// destroys is takes, but refuses what a script's empty variable leaves behind, before anything has been done.
func destroys(least, most int) cobra.PositionalArgs {
	const hint = "hint: if a script ran this, one of its variables may be empty"
	return func(cmd *cobra.Command, args []string) error {
		if i := slices.IndexFunc(args, func(arg string) bool { return strings.TrimSpace(arg) == "" }); i >= 0 {
			return fmt.Errorf("argument %d is empty, so nothing was done\n%s", i+1, hint)
		}
		if cmd.ArgsLenAtDash() == len(args) {
			return errors.New("nothing follows --, so nothing was done\n" + hint)
		}
		if value, isSet := os.LookupEnv("QUOLL_HOME"); isSet && value == "" {
			return errors.New("QUOLL_HOME is set and empty, so nothing was done\nhint: unset it to act on your usual VMs")
		}
		return takes(least, most)(cmd, args)
	}
}

func yesFlag(cmd *cobra.Command) *bool { return cmd.Flags().BoolP("yes", "y", false, "do not ask") }

// confirm asks a user who is at a terminal and has not agreed already. It fails with the refusal if the answer is no.
func confirm(ctx context.Context, agreed bool, question, refusal string) error {
	if agreed || !prompt.Possible() || prompt.Yes(ctx, question) {
		return nil
	}
	return errors.New(refusal)
}
