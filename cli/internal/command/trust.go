package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/project"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Write a commented quoll.toml, the settings of `quoll agent` in this folder", Example: "  quoll init", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			file, err := os.OpenFile(project.FileName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
			if errors.Is(err, os.ErrExist) {
				return fmt.Errorf("there is a %s here already\nhint: edit it, and then run `quoll trust`", project.FileName)
			} else if err != nil {
				return err
			}
			_, err = file.Write(project.Template)
			if err = cmp.Or(err, file.Close()); err != nil {
				return errors.Join(err, os.Remove(project.FileName))
			}
			report.Say("wrote " + project.FileName + ", which sets nothing until you edit it")
			return nil
		},
	}
}

func trustCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "trust", Short: "Show what has changed in this folder's quoll.toml, and agree to it", Example: "  quoll trust", Args: takes(0, 0),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "show the changes, and agree without being asked")
	cmd.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error {
		folder, err := realFolder()
		if err != nil {
			return err
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			part, err := home.trustedPart(ctx, folder, *yes)
			if err == nil && len(part.Lines()) == 0 {
				report.Say("no " + project.FileName + " in this folder sets anything")
			} else if err == nil {
				report.Say(project.FileName + " is trusted as it is now")
			}
			return err
		})
	})
	return cmd
}

// trustedPart returns the very settings that the user has agreed to. Nothing is read again after that.
func (h home) trustedPart(ctx context.Context, folder string, yes bool) (config.Spec, error) {
	file, err := project.Read(folder)
	if err == nil {
		presets := h.presets(file.Spec, "")
		presets.Image = nil // No image that the file names is fetched or booted before the user agrees.
		file.Spec, err = h.expanded(ctx, presets, file.Spec)
	}
	agreed, trustErr := h.Trusted(folder)
	changes := project.Compare(agreed, file.Lines())
	if err := cmp.Or(err, trustErr); err != nil || len(changes) == 0 {
		return file.Spec, err
	}
	for i := range changes {
		changes[i] = report.Escape(changes[i])
	}
	report.Say(fmt.Sprintf("%s changes what an agent here can do, and an agent may have written it:\n%s", project.FileName, strings.Join(changes, "\n")))
	switch {
	case yes:
	case !prompt.Possible():
		return config.Spec{}, errors.New("you have not agreed to that, and there is no terminal on which to ask\nhint: run `quoll trust` in this folder, or `quoll trust --yes`")
	case !prompt.Yes(ctx, "Do you agree?"):
		return config.Spec{}, fmt.Errorf("nothing has changed\nhint: edit %s, or agree with `quoll trust`", project.FileName)
	}
	return file.Spec, h.SetTrusted(folder, file.Lines())
}
