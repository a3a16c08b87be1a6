package command

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
)

// The part of an example that is a use of quoll: up to a pipe, a redirection, or the command for the guest.
var exampleUse = regexp.MustCompile(`quoll ((?:'[^']*'|[^|&<>)\n'])*)`)

func TestEveryCommandHasAnExampleWhoseFlagsExist(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		assert.True(t, cmd.Short != "" && strings.Contains(cmd.Example, cmd.CommandPath()), cmd.CommandPath())
		for _, use := range exampleUse.FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "quoll -- ", ""), -1) {
			found, args, err := Root().Find(strings.Fields(use[1]))
			if assert.NoError(t, err, use[0]) {
				assert.NoError(t, found.ParseFlags(args), use[0])
			}
		}
		for _, under := range cmd.Commands() {
			if !under.Hidden {
				visit(under)
			}
		}
	}
	visit(Root())
}
