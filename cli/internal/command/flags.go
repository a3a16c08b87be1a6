package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
)

// flags are the settings of run, create and exec.
type flags struct {
	config.Layer
	files, ports              []string
	noStdin, withTTY, without bool
	interactive               bool
}

func (f *flags) addProcess(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags = false
	set.StringArrayVarP(&f.Env, "env", "e", nil, "set a variable, as `K[=V]`; a bare K copies your own value")
	set.StringVarP(&f.User.Text, "user", "u", "", "run as `USER[:GROUP]` (default: the image's, or root)")
	set.StringVarP(&f.Workdir, "workdir", "w", "", "run in `DIR` (default: your own folder if it is shared)")
	set.BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not forward stdin")
	set.BoolVarP(&f.withTTY, "tty", "t", false, "give the command a terminal, even if you have none")
	set.BoolVarP(&f.without, "no-tty", "T", false, "give the command no terminal, even if you have one")
	set.StringVar(&f.Timeout.Text, "timeout", "", "end the command after `TIME`, such as 10m; a bare number is seconds")
	clipboardFlag(cmd, &f.Clipboard)
	// Accepted from habit. Only to a kept VM's command does -i mean something.
	set.BoolVarP(&f.interactive, "interactive", "i", false, "")
	set.Bool("rm", false, "")
	set.Lookup("interactive").Hidden, set.Lookup("rm").Hidden = true, true
}

func (f *flags) addVM(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringArrayVar(&f.Share, "share", nil, "share a folder, as `HOST[:GUEST][:MODE]`; MODE is ro (the default), rw, review, tmp or clone")
	set.StringArrayVar(&f.Hide, "hide", nil, "make the paths in shares that match `GLOB` absent")
	set.StringArrayVar(&f.Private, "private", nil, "keep the paths in shares that match `GLOB` on the guest's own disk")
	set.StringArrayVar(&f.Unprotect, "unprotect", nil, "let the guest change the paths that match `GLOB`, though your own tools may run them")
	set.StringArrayVar(&f.Include, "include", nil, "bring in the files that match `GLOB`, though git ignores them or they commonly hold keys")
	set.StringArrayVar(&f.Volume, "volume", nil, "attach a volume, as `NAME:GUEST[:ro]`")
	set.StringArrayVar(&f.Allow, "allow", nil, "let the guest reach `GRANT`, such as example.com, 10.1.0.0/16:443, host:8080 or @github")
	set.BoolFunc("ask", "hold a connection that has no grant until you answer in quoll approve", setBool(&f.Ask))
	set.StringVar(&f.AskTimeout.Text, "ask-timeout", "", "take silence for no after `TIME` (default 60s)")
	set.StringArrayVar(&f.Resolve, "resolve", nil, "pin a name to an address, as `NAME=ADDR`")
	set.StringArrayVarP(&f.ports, "publish", "p", nil, "publish a guest's port, as `[[ADDR:]HOST:]GUEST[/udp]`; on loopback by default, and host port 0 picks one")
	set.StringArrayVar(&f.Secret, "secret", nil, "as `VAR@HOST[:PORT]`: the guest's $VAR is a placeholder, and HOST gets the real value")
	set.StringArrayVar(&f.Git, "git", nil, "let git fetch, or push to, one repository, as `HOST/OWNER/REPO[:push]`; it uses the secret that is bound to HOST")
	set.StringArrayVar(&f.CA, "ca", nil, "trust the CA in `FILE` too")
	set.StringVar(&f.Image, "image", "", "boot `IMAGE`, a stored one's name or a registry reference (default base)")
	set.Func("entrypoint", "replace the image's entrypoint with `PROGRAM`, or with none if that is empty", func(program string) error {
		f.Entrypoint = &program
		return nil
	})
	set.StringVar(&f.CPUs.Text, "cpus", "", "give the guest `N` CPUs (default: the host's, up to 4)")
	set.StringVar(&f.Memory.Text, "memory", "", "the `SIZE` of its memory (default 2G)")
	set.StringVar(&f.Disk.Text, "disk", "", "the `SIZE` that its disk may grow to (default 20G)")
	set.StringVar(&f.Hypervisor, "hypervisor", "", "`auto`, qemu, cloud-hypervisor or vz")
	set.StringVar(&f.Accel, "accel", "", "`auto`, kvm or tcg (emulation)")
	set.StringArrayVarP(&f.files, "file", "f", nil, "read settings from a TOML `FILE`; flags replace its values and add to its lists")
	f.addProcess(cmd)
}

// setBool is for a flag that changes nothing unless it is given.
func setBool(into **bool) func(string) error {
	return func(text string) error {
		on, err := strconv.ParseBool(text)
		*into = &on
		return err
	}
}

// over has combine apply the files and then the flags, and fills in what they ask of this machine.
func (f *flags) over(ctx context.Context, home home, imageDigest string, command []string, combine func(...config.Layer) (config.Spec, error)) (config.Spec, error) {
	if f.withTTY && f.without {
		return config.Spec{}, errors.New("-t asks for a terminal and -T for none; give one of them")
	}
	var layers []config.Layer
	for _, name := range f.files {
		layer, err := config.ReadFile(name)
		if err != nil {
			return config.Spec{}, err
		}
		layers = append(layers, layer)
	}
	f.Command = command
	for _, port := range f.ports {
		f.Publish = append(f.Publish, config.Value{Text: port})
	}
	s, err := combine(append(layers, f.Layer)...)
	if err != nil {
		return s, err
	}
	if len(s.Clones()) > 0 {
		s.GitAuthor = committer(s)
	} else if len(s.Git) > 0 && s.GitAuthor == (config.Author{}) {
		s.GitAuthor = gitAuthor(s)
	}
	s.StorageRules = slices.DeleteFunc(s.StorageRules, func(rule config.Rule) bool { return strings.HasPrefix(rule.Name, config.GitRulePrefix) })
	for _, repository := range s.Git {
		s.StorageRules = append(s.StorageRules, home.limits.CapStorageRules(repository.StorageRules())...)
	}
	return home.expanded(ctx, home.presets(s, imageDigest), s)
}

// gitAuthor is who the user's own settings say that they are in this folder.
func gitAuthor(s config.Spec) config.Author {
	folder, _ := realFolder() // To git, "" is no folder.
	ask := func(key string) string {
		return projects(s).Ask("git", "-C", folder, "config", "--global", "--includes", "--get", key)
	}
	return config.Author{Name: ask("user.name"), Email: ask("user.email")}
}

// committer is gitAuthor for a guest that must be able to commit.
func committer(s config.Spec) config.Author {
	author := gitAuthor(s)
	return config.Author{Name: cmp.Or(author.Name, config.NoAuthor.Name), Email: cmp.Or(author.Email, config.NoAuthor.Email)}
}

func (f *flags) terminal() bool { return f.withTTY || !f.without && !f.noStdin && attach.HasTerminal() }

// afterDash returns the command, which must follow "--" and come after `before` arguments.
func afterDash(cmd *cobra.Command, args []string, before int) ([]string, error) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 && dash < before || len(args) < before {
		return nil, fmt.Errorf("usage: %s", cmd.UseLine())
	} else if dash != before && len(args) > before {
		return nil, fmt.Errorf("unexpected argument %q\nhint: for an image, write --image %[1]s; for a command, put -- before it", args[before])
	}
	return args[before:], nil
}

// startingFolder is the VM's own choice, or else the caller's folder if the guest sees it.
func startingFolder(s config.Spec) string {
	if s.Workdir != "" {
		return s.Workdir
	}
	folder, err := realFolder()
	if guest, shared := s.GuestPath(folder); err == nil && shared {
		return guest
	}
	return ""
}

// realFolder is the caller's folder, with no link in its path.
func realFolder() (string, error) {
	folder, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(folder)
}
