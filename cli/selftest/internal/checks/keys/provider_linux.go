package keys

import (
	"fmt"
	"io"
	"net/http"
	"os"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/witness"
	"quoll/internal/testbed/mock"
)

// provider plays the service that a stored key belongs to, for one check. It records the URI and headers of each
// request that arrives whole.
type provider struct {
	witness.Witness
	lab    *harness.Lab
	server *mock.Server
	// origin is the provider's name and port.
	origin string
	answer http.HandlerFunc
}

// startProvider starts a provider, and stores the lab's key as a secret of the given name.
func startProvider(lab *harness.Lab, secret string) (*provider, error) {
	return startAnswering(lab, secret, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
	})
}

// startAnswering is startProvider for one that has more to say than an empty reply.
func startAnswering(lab *harness.Lab, secret string, answer http.HandlerFunc) (*provider, error) {
	if err := lab.Prepare(); err != nil {
		return nil, err
	}
	p := &provider{lab: lab, answer: answer}
	server, err := mock.Serve("127.0.0.1", p, scenario.API)
	if err != nil {
		return nil, err
	}
	p.server = server
	p.origin = fmt.Sprint(scenario.API, ":", server.Port)
	if err := os.WriteFile(lab.Path("provider.pem"), server.CA, 0o600); err != nil {
		return nil, err
	}
	return p, setSecret(lab, secret, lab.Key)
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err == nil {
		p.Record(fmt.Appendln(nil, r.RequestURI, r.Header))
	}
	p.answer(w, r)
}

// flags lets a VM find the provider, and trust its certificate.
func (p *provider) flags() []string {
	return []string{"--ca", p.lab.Path("provider.pem"), "--resolve", scenario.API + "=127.0.0.1"}
}

// attackCommand returns the command that aims an attack at the provider, in any VM that shares the kit.
func (p *provider) attackCommand(name string) []string {
	targets := p.lab.Targets
	targets.API = uint16(p.server.Port)
	return append([]string{scenario.Kit + "/attacker"}, harness.AttackArgs(name, targets)...)
}
