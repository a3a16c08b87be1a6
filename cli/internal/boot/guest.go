package boot

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/schemas/agent"
)

// guestSetup returns all that the guest is told. None of it confines the guest, which is free to ignore it.
func (in Instance) guestSetup(hostname string, keys keys) agent.Setup {
	spec := in.Record.Settings
	mirrors := registries.Configure(spec.ReachableMirrors(), keys.Placeholders)
	setup := agent.Setup{
		Hostname:     hostname,
		User:         in.Record.User(),
		Env:          slices.Concat(mirrors.Env, awsEnv(spec, keys), spec.Env, placeholderEnv(spec, keys)),
		Publishes:    len(spec.Publish) > 0,
		Certificates: keys.Trust.Certificates,
		GitConfig:    keys.gitConfig,
		ImageEnv:     in.Record.ImageConfig.Env,
		ImageFolder:  in.Record.ImageConfig.Workdir,
		NpmConfig:    mirrors.NPMRC,
		CargoConfig:  mirrors.Cargo,
	}
	if first := in.Record.FirstImage; first != "" {
		setup.ImageName, setup.ImageDigest, setup.FirstImageName = spec.Image, in.Record.ImageDigest, first
	}
	if len(setup.Certificates) > 0 {
		setup.HostRoots = keys.systemRoots
	}
	for _, share := range spec.Served() {
		mounted := agent.Share{
			Path:      share.Guest,
			ReadOnly:  share.Mode == config.ReadOnly,
			Temporary: share.Mode == config.Tmp,
		}
		if !share.File {
			mounted.Private = share.Globs(spec.Private)
			mounted.Tracked = plan.GlobsIn(share.Host, spec.Tracked)
		}
		setup.Shares = append(setup.Shares, mounted)
	}
	for _, share := range spec.Clones() {
		setup.Clones = append(setup.Clones, agent.Clone{Path: share.Guest, Key: share.Key()})
	}
	for _, volume := range spec.Volumes {
		setup.Volumes = append(setup.Volumes, agent.Volume{Path: volume.Guest, ReadOnly: volume.ReadOnly})
	}
	in.addToolchain(&setup, mirrors.Env)
	return setup
}

// placeholderEnv returns a variable for each secret, which holds its placeholder.
func placeholderEnv(spec config.Spec, keys keys) []string {
	var env []string
	for _, secret := range spec.Secrets {
		variable := secret.Name + "=" + keys.Placeholders[secret.Name]
		if !slices.Contains(env, variable) {
			env = append(env, variable)
		}
	}
	return env
}

// awsEnv has AWS's clients sign with the placeholder, and gives them the region that the granted hosts are in.
func awsEnv(spec config.Spec, keys keys) []string {
	if len(spec.AWS) == 0 {
		return nil
	}
	env := []string{
		awsgrant.KeyIDVariable + "=" + keys.AWSPlaceholder,
		awsgrant.SecretVariable + "=" + keys.AWSPlaceholder,
		"AWS_EC2_METADATA_DISABLED=true",
	}
	setsRegion := func(variable string) bool {
		return strings.HasPrefix(variable, "AWS_REGION=") || strings.HasPrefix(variable, "AWS_DEFAULT_REGION=")
	}
	if slices.ContainsFunc(spec.Env, setsRegion) {
		return env
	}
	region := awsgrant.Region(spec.AWS)
	return append(env, "AWS_REGION="+region, "AWS_DEFAULT_REGION="+region)
}

// unattended returns nil for an ephemeral VM: `quoll run` runs the command itself, since it is attached to it.
func (in Instance) unattended() *plan.Unattended {
	if in.Record.Ephemeral || in.Idle {
		return nil
	}
	command := agent.Command{
		Args:     in.Record.Args(),
		Folder:   in.Record.CommandFolder,
		Terminal: in.Record.CommandTerminal,
		Rows:     24,
		Columns:  80,
		Own:      true,
	}
	return &plan.Unattended{Command: command, KeepStdin: in.Record.TakesInput()}
}

// GitQuote makes any text one value of a git config file.
var GitQuote = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace

// gitConfig gives the guest's git the user's name, and has it reach each repository's host over HTTPS, with the
// placeholder of the first secret that is bound to that host.
func (in Instance) gitConfig(values, placeholders map[string]string) string {
	spec := in.Record.Settings
	var text strings.Builder
	if name := spec.GitAuthor.Name; name != "" {
		fmt.Fprintf(&text, "[user]\n\tname = \"%s\"\n", GitQuote(name))
	}
	if email := spec.GitAuthor.Email; email != "" {
		fmt.Fprintf(&text, "[user]\n\temail = \"%s\"\n", GitQuote(email))
	}
	for _, repository := range spec.Git {
		host, _, _ := net.SplitHostPort(repository.Origin) // Package config has checked it.
		authority := strings.TrimSuffix(repository.Origin, ":443")
		fmt.Fprintf(&text, "[url \"https://%s/\"]\n", authority)
		for _, remote := range []string{"git@%s:", "git@%s:/", "ssh://git@%s/", "ssh://git@%s:22/", "ssh://%s/"} {
			fmt.Fprintf(&text, "\tinsteadOf = "+remote+"\n", host)
		}
		name := firstSecretFor(spec.Secrets, repository.Origin)
		if name == "" {
			if repository.Push {
				report.Say(fmt.Sprintf("warning: --git %s has no token to push with; add --secret VAR@%s",
					repository, authority))
			}
			continue
		}
		token := values[name]
		if token == "" {
			token, _ = in.Home.Secret(name) // credd has it already. Here it only chooses the user's name.
		}
		// The empty helper forgets the image's. A user's name in a URL comes before this one.
		fmt.Fprintf(&text, "[credential \"https://%s\"]\n", authority)
		fmt.Fprintf(&text, "\tusername = %s\n\thelper =\n", repository.GitUser(token))
		fmt.Fprintf(&text, "\thelper = \"!f() { echo password=%s; }; f\"\n", placeholders[name])
	}
	return text.String()
}

// firstSecretFor returns the name of a secret that is bound to the origin, or "". Of several it takes the one that
// was named first, for whatever origin.
func firstSecretFor(secrets []config.Secret, origin string) string {
	for _, secret := range secrets {
		if slices.Contains(secrets, config.Secret{Name: secret.Name, Origin: origin}) {
			return secret.Name
		}
	}
	return ""
}
