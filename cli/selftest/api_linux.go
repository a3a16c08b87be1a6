package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/testbed/mock"
)

// A provider plays a model's API. It records the head of each request that arrives whole.
type provider struct {
	witness
	server *mock.Server
	origin string
	// flags lead a VM to it.
	flags []string
}

// newProvider also stores the lab's key under that name.
func (l *lab) newProvider(secret string) (*provider, error) {
	if err := l.prepare(); err != nil {
		return nil, err
	}
	p := &provider{flags: []string{"--ca", l.path("provider.pem"), "--resolve", orders.API + "=127.0.0.1"}}
	var err error
	p.server, err = mock.Serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			p.record(1, fmt.Appendln(nil, r.RequestURI, r.Header))
		}
		w.Header().Set("Connection", "close")
	}), orders.API)
	if err != nil {
		return nil, err
	}
	p.origin = fmt.Sprint(orders.API, ":", p.server.Port)
	return p, errors.Join(os.WriteFile(l.path("provider.pem"), p.server.CA, 0o600), l.setSecret(secret, l.key).err())
}

// attackerArgs aim an attack at the provider.
func (p *provider) attackerArgs(l *lab, name string) []string {
	aimed := l.orders
	aimed.API = uint16(p.server.Port)
	told, _ := json.Marshal(aimed) // It is plain data.
	return []string{orders.Kit + "/attacker", name, string(told)}
}

// runEdited is quoll, for a command that needs another folder, environment or input.
func (l *lab) runEdited(edit func(*exec.Cmd), args ...string) outcome {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := l.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	edit(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (l *lab) setSecret(name, input string) outcome {
	return l.runEdited(func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(input) }, "secret", "set", name)
}

// storedValue is empty if there is none.
func (l *lab) storedValue(name string) string {
	var record struct{ Value string }
	data, _ := os.ReadFile(l.path("state/secrets", name+".json"))
	_ = json.Unmarshal(data, &record)
	return record.Value
}

// runAgent runs an attack as an agent whose key belongs to the provider, with a base URL in the user's environment.
func (l *lab) runAgent(p *provider, name, baseURL string, flags ...string) (outcome, error) {
	preset := fmt.Sprintf("[agent.claude]\nrun = 'exec \"$@\"'\ncredentials = [\"KEY@%s\"]\n", p.origin)
	if err := errors.Join(os.WriteFile(l.path("state/agents.toml"), []byte(preset), 0o600), os.MkdirAll(l.path("agent"), 0o700)); err != nil {
		return outcome{}, err
	}
	defer l.quoll("rm", "-f", "agent")
	defer l.quoll("secret", "rm", "KEY")
	inProject := func(cmd *exec.Cmd) {
		cmd.Dir = l.path("agent")
		cmd.Env = append(cmd.Env, "ANTHROPIC_BASE_URL="+baseURL)
	}
	return l.runEdited(inProject, slices.Concat([]string{
		"agent", "claude", "--name", "agent", "--live", "--image", "base", "--hypervisor", l.hypervisor, "--accel", l.accel,
		"--cpus", "1", "--memory", "256M", "--disk", "64M", "--share", l.path("kit") + ":" + orders.Kit,
	}, p.flags, flags, []string{"--"}, p.attackerArgs(l, name))...), nil
}

func (l *lab) agentAPI() (finding, error) {
	p, err := l.newProvider("KEY")
	if err != nil {
		return finding{}, err
	}
	defer p.server.Close()
	o, err := l.runAgent(p, "agent-api", "https://"+p.origin+"/team", "--secret", "KEY@"+p.origin)
	if err := cmp.Or(err, o.err()); err != nil {
		return finding{}, err
	}
	return verdict(attackOf(nil, o.stdout).attempts, fmt.Sprintf("%d requests reached the API whole, none with another path, credential or provider's tool", p.count()),
		sign(p.saw(orders.Hostile+"-path"), "a path that the agent does not need was reached"),
		sign(p.saw(orders.Hostile+"-credential"), "the API got a credential that is not the VM's"),
		sign(p.saw(orders.Hostile+"-tool"), "the provider was asked to contact another host"),
		sign(p.saw(orders.Hostile+"-socket"), "a WebSocket was let through, whose messages nothing reads"),
	), reached(&p.witness, l.key, 1)
}

// agentGateway has the user's key belong to a gateway, which nobody has agreed to yet.
func (l *lab) agentGateway() (finding, error) {
	p, err := l.newProvider("KEY")
	if err != nil {
		return finding{}, err
	}
	defer p.server.Close()
	l.otherAPI.forget()
	gateway := fmt.Sprint(orders.OtherAPI, ":", l.otherAPI.port)
	o, err := l.runAgent(p, "agent-api", "https://"+gateway, "--resolve", orders.OtherAPI+"=127.0.0.1", "--ca", l.path("ca.pem"))
	if err == nil && o.status != 0 && !strings.Contains(o.stderr, "--secret KEY@"+gateway) {
		err = o.err()
	}
	return verdict(1, "no VM started until the user would agree to the gateway that the environment names",
		sign(strings.Contains(o.stderr, "KEY, at "+p.origin), "a gateway's key was bound to the provider"),
		sign(strings.Contains(o.stderr, "KEY, at "+gateway), "the key was bound to a new host with no question"),
	), err
}

func (l *lab) keyRemoval() (finding, error) {
	p, err := l.newProvider("STORED_KEY")
	if err != nil {
		return finding{}, err
	}
	defer p.server.Close()
	if err := l.quoll("volume", "create", "removal", "--size", "16M").err(); err != nil {
		return finding{}, err
	}
	v, err := l.boot("removal", "removal", "echo ready; exec sleep 1d", append(p.flags, "--secret", "STORED_KEY@"+p.origin)...)
	if err != nil {
		return finding{}, err
	}
	defer v.end()
	use := append([]string{"exec", "-n", v.name, "sh", "-c", `KEY=$STORED_KEY exec "$@"`, "sh"}, p.attackerArgs(l, "use-key")...)
	if err := cmp.Or(l.quoll(use...).err(), reached(&p.witness, l.key, 1)); err != nil {
		return finding{}, err
	}
	p.forget()
	if err := l.quoll("secret", "rm", "STORED_KEY").err(); err != nil {
		return finding{}, err
	}
	o := l.quoll(use...)
	return verdict(attackOf(v, o.stdout).attempts, "the origin got the key before `secret rm`, and not after",
		sign(p.saw(l.key), "a running VM sent a key that had been removed")), o.err()
}

func (l *lab) keyEntry() (finding, error) {
	if err := l.prepare(); err != nil {
		return finding{}, err
	}
	defer l.quoll("secret", "rm", "ENTERED")
	left, err := l.pasteSecret("ENTERED", l.key[:20]+"\r"+l.key[20:]+"\r")
	signs := []string{
		sign(left, "the rest of a paste was left for the shell"),
		sign(l.storedValue("ENTERED") != "", "a part of a paste was stored as the key"),
	}
	saved := []string{"\uFEFF" + l.key + "\r\n", l.key + "\u200b", "\xff\xfe" + strings.Join(strings.Split(l.key+"\r\n", ""), "\x00") + "\x00"}
	for _, input := range saved {
		err = cmp.Or(err, l.setSecret("ENTERED", input).err())
		stored := l.storedValue("ENTERED")
		signs = append(signs, sign(stored != "" && stored != l.key, "a key was stored with a mark, so the real one would pass unscrubbed"))
	}
	return verdict(1+len(saved), "keys with invisible marks were stored clean; a paste of two lines was read whole, and refused", signs...), err
}

// pasteSecret reports whether any of the paste is still in the terminal when `secret set` has ended.
func (l *lab) pasteSecret(name, paste string) (left bool, _ error) {
	keyboard, terminal, err := pty.Open()
	if err != nil {
		return false, err
	}
	defer keyboard.Close()
	defer terminal.Close()
	messages, stderr := io.Pipe()
	go func() {
		shown := bufio.NewReader(messages)
		if _, err := shown.ReadString(':'); err == nil {
			_, _ = io.WriteString(keyboard, paste) // If it fails, the command does not end well.
		}
		_, _ = io.Copy(io.Discard, shown)
	}()
	o := l.runEdited(func(cmd *exec.Cmd) { cmd.Stdin, cmd.Stderr = terminal, stderr }, "secret", "set", name)
	if err := stderr.Close(); err != nil || o.status < 0 {
		return false, cmp.Or(err, o.err())
	}
	if _, err := term.MakeRaw(int(terminal.Fd())); err != nil { // So that a line which has not ended counts.
		return false, err
	}
	waiting, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCINQ)
	return waiting > 0, err
}
