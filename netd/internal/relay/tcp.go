package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/internal/hint"
	"quoll/internal/policy/grant"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/guestsock"
	"quoll/netd/internal/hostcheck"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/pump"
)

// forbidTimeout is how long a client that is refused has to send its request and read the answer.
const forbidTimeout = 5 * time.Second

// forwardConnection answers the guest's SYN only when the far side has answered ours, so that the guest sees a refusal
// as one. A denial on port 80 is the exception, since there it can be explained.
func (r *Relay) forwardConnection(request *tcp.ForwarderRequest) {
	target := r.targetOf(request.ID())
	if !r.takeSlot(target.String()) {
		r.refuseSYN(request)
		return
	}
	f := r.Policy.Open(target)
	pumps := r.track(f)
	release := func() {
		f.Close()
		pumps.Release()
		r.releaseSlot()
	}
	far, err := r.connect(f)
	denial, denied := errors.AsType[policy.Denial](err)
	if err != nil && (!denied || target.Port != 80) {
		r.refuseSYN(request)
		release()
		return
	}
	var queue waiter.Queue
	endpoint, failure := request.CreateEndpoint(&queue)
	request.Complete(failure != nil)
	if failure != nil {
		release()
		return
	}
	guest := guestsock.NewConn(&queue, endpoint)
	pumps.ScaleTo(len(r.connectionSlots), guest)
	stopAbort := context.AfterFunc(f, endpoint.Abort)
	finish := func(err error) {
		if refusal, refused := errors.AsType[*hostcheck.Refusal](err); refused {
			r.answerRefusal(guest, f.Target, refusal)
		}
		stopAbort()
		_ = guest.Close() // It cannot fail.
		release()
	}
	if denied {
		awaitRequest(guest)
		forbid(guest, target, denial)
		finish(nil)
		return
	}
	pumps.Splice(guest, far.Conn, chooseCopier(f, far, guest, &pumps.Outward), finish)
}

// connect returns the far side, which is credd for an origin that it intercepts.
func (r *Relay) connect(f *policy.Flow) (dial.Route, error) {
	dialled, err := r.Questions.Await(f)
	if err != nil {
		return dial.Route{}, err
	}
	defer dialled()
	// A direct connection must end if its origin gets a key or a rule later.
	origin := f.String()
	direct := f.Require(func(p *policy.Policy) bool { return !p.Intercepts(origin) })
	if !direct && f.RequireGrant() {
		return r.connectToCredd(f)
	}
	return r.Dialer.Dial(f)
}

// chooseCopier returns what copies the guest's bytes. Those to a name are checked for which host they ask for, unless
// the name is the host's loopback, or the guest may ask for any public host on that port.
func chooseCopier(f *policy.Flow, far dial.Route, guest guestsock.Conn, outward *pump.Pump) pump.Copier {
	check := hostcheck.Check{
		Name:        f.Host(),
		RequireName: f.Name != "" && (f.Port == 80 || f.Port == 443),
		Forward:     far.Forward,
	}
	// Each port of the host's loopback is another server, so the rules of one say nothing of the rest.
	hasNoRules := func(p *policy.Policy) bool { return !slices.Contains(p.HostsWithRules, f.Name) }
	if f.Name != grant.HostName && !f.Require(hasNoRules) {
		check.WhyNoPlainHTTP = "this host has HTTP rules, so it is reached only over HTTPS"
	}
	if check.Forward != nil || check.WhyNoPlainHTTP != "" {
		return outward.Checked(check, guest)
	}
	if f.Name == "" || f.Name == grant.HostName {
		return outward.Copy
	}
	if far.Unpinned && f.Require(func(p *policy.Policy) bool { return p.Granted.AllowsPublic(f.Port) }) {
		return outward.Copy
	}
	return outward.Checked(check, guest)
}

func (r *Relay) refuseSYN(request *tcp.ForwarderRequest) {
	select {
	case r.resetSlots <- struct{}{}:
		request.Complete(true)
		<-r.resetSlots
	default:
		request.Complete(false)
	}
}

func (r *Relay) answerRefusal(guest guestsock.Conn, target policy.Target, refusal *hostcheck.Refusal) {
	r.Journal.Deny(target.String(), refusal.Reason)
	if refusal.PlainHTTP {
		forbid(guest, target, refusal)
	} else {
		guest.Abort()
	}
}

// awaitRequest waits for the first byte, since some clients drop an answer that comes before their request.
func awaitRequest(guest guestsock.Conn) {
	_ = guest.SetDeadline(time.Now().Add(forbidTimeout)) // It cannot fail.
	_, _ = guest.Read(make([]byte, 1))                   // One that sends nothing is answered all the same.
}

// forbid tells a client of plain HTTP why it was refused.
func forbid(guest guestsock.Conn, target policy.Target, reason error) {
	err := fmt.Errorf("quoll: blocked %s: %w", target, reason)
	if errors.Is(reason, policy.ErrNoGrant) {
		err = hint.Wrapf(err, "whoever runs this VM can allow it with --allow %s, or with `quoll allow`", target)
	}
	_ = guest.SetDeadline(time.Now().Add(forbidTimeout)) // It cannot fail.
	if hostcheck.WriteForbidden(guest, err.Error()) != nil || guest.CloseWrite() != nil {
		return
	}
	// The client must be let finish its request, or our close would send a reset that could overtake the answer.
	_, _ = io.Copy(io.Discard, guest)
}
