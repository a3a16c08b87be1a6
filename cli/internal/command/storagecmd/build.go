package storagecmd

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/imagebuild"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

func buildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "build -t NAME [FLAGS] DIR",
		Short: "Build a Dockerfile, in a VM that has no key and sees only that folder",
		Example: "  quoll image build -t dev --allow @apt .\n" +
			"  quoll image build -t app -f docker/Dockerfile --build-arg VERSION=2 --target test .",
		Args:                  cmdutil.Takes(1, 1),
		DisableFlagsInUseLine: true,
	}
	set := cmd.Flags()
	name := set.StringP("tag", "t", "", "store the image as `NAME`")
	file := set.StringP("file", "f", "", "read this `FILE`, or stdin for - (default DIR/Dockerfile)")
	typedArgs := set.StringArray("build-arg", nil, "set an ARG, as `K[=V]`; a bare K copies your own value")
	target := set.String("target", "", "build the stage named `STAGE`, and not the last")
	noCache := set.Bool("no-cache", false, "run every step again")
	pull := set.Bool("pull", false, "look for newer base images, even if they are stored")
	flags := cmdutil.AddFlagsOf(cmd, config.KeyAllow, config.KeyResolve, config.KeyCA,
		config.KeyCPUs, config.KeyMemory, config.KeyDisk, config.KeyHypervisor, config.KeyAccel)

	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		if *name == "" {
			return hint.New("the image needs a name", "add -t NAME")
		}
		request, err := imagebuild.ReadSource(args[0], *file)
		if err != nil {
			return fmt.Errorf("cannot build %s: %w", *name, err)
		}
		if request.Args, err = buildArguments(*typedArgs); err != nil {
			return err
		}
		request.Name, request.Target, request.NoCache, request.Pull = *name, *target, *noCache, *pull
		request.Flags = flags.Options().Flags.Values
		request.Allow, request.AllowFlag = request.Flags[config.KeyAllow], config.KeyAllow
		err = exit.UntilSignal(func(ctx context.Context) error { return imagebuild.Build(ctx, m, request) })
		if err != nil {
			return fmt.Errorf("cannot build %s: %w", *name, err)
		}
		return nil
	})
	return cmd
}

// buildArguments gives each its value. As in Docker, a bare name that the user has no value for is left out.
func buildArguments(typed []string) (args []string, _ error) {
	for _, text := range typed {
		name, _, hasValue := strings.Cut(text, "=")
		if name == "" {
			return nil, hint.New("--build-arg has no name", "write NAME=VALUE, or NAME to copy your own value")
		}
		if hasValue {
			args = append(args, text)
		} else if value, isSet := os.LookupEnv(name); isSet {
			args = append(args, name+"="+value)
		}
	}
	return args, nil
}
