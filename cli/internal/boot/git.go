package boot

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"quoll/cli/internal/report"
	"quoll/schemas/settings"
)

// GitQuote makes any text one value of a git config file.
var GitQuote = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace

// gitConfig gives the guest's git the user's name, and has it reach each repository's host over HTTPS, with the first secret that is bound to it.
func (m Machine) gitConfig(secrets []settings.Secret) string {
	s := m.Record.Settings
	var config strings.Builder
	for _, field := range [][2]string{{"name", s.GitAuthor.Name}, {"email", s.GitAuthor.Email}} {
		if field[1] != "" {
			fmt.Fprintf(&config, "[user]\n\t%s = \"%s\"\n", field[0], GitQuote(field[1]))
		}
	}
	for _, repository := range s.Git {
		host, _, _ := net.SplitHostPort(repository.Origin)
		base := "https://" + strings.TrimSuffix(repository.Origin, ":443")
		fmt.Fprintf(&config, "[url \"%s/\"]\n", base)
		for _, remote := range []string{"git@%s:", "git@%s:/", "ssh://git@%s/", "ssh://git@%s:22/", "ssh://%s/"} {
			fmt.Fprintf(&config, "\tinsteadOf = "+remote+"\n", host)
		}
		i := slices.IndexFunc(secrets, func(secret settings.Secret) bool { return slices.Contains(secret.Origins, repository.Origin) })
		if i >= 0 {
			token := secrets[i].Value
			if token == "" {
				token, _ = m.Home.Secret(secrets[i].Name) // credd has it already. Here it only chooses the user's name.
			}
			// The empty helper forgets the image's. A user's name in a URL comes before this one.
			fmt.Fprintf(&config, "[credential \"%s\"]\n\tusername = %s\n\thelper =\n", base, repository.GitUser(token))
			fmt.Fprintf(&config, "\thelper = \"!f() { echo password=%s; }; f\"\n", secrets[i].Placeholder)
		} else if repository.Push {
			report.Say(fmt.Sprintf("warning: --git %s has no token to push with; add --secret VAR@%s", repository, strings.TrimSuffix(repository.Origin, ":443")))
		}
	}
	return config.String()
}
