package relay

import (
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/proxy"
	"quoll/netd/internal/pump"
	"quoll/schemas/intercept"
)

const errNotIntercepted policy.Denial = "credd asked for an origin that it does not intercept"

// connectToCredd opens a stream on which credd stands in for the flow's origin.
func (r *Relay) connectToCredd(f *policy.Flow) (dial.Route, error) {
	stream, err := r.Credd.Open()
	if err != nil {
		return dial.Route{}, err
	}
	if err := f.Adopt(stream); err != nil {
		return dial.Route{}, err
	}
	wire := link.NewWire(stream, interceptwire.MaxMessage)
	if err := intercept.OriginCodec.Send(wire, intercept.Origin{Address: f.String()}); err != nil {
		return dial.Route{}, err
	}
	return dial.Route{Conn: stream}, nil
}

// ServeCredd makes credd's connections to the real origins, until its wire closes.
func (r *Relay) ServeCredd() error {
	for {
		stream, err := r.Credd.Accept()
		if err != nil {
			return err
		}
		go r.carryForCredd(stream)
	}
}

func (r *Relay) carryForCredd(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, interceptwire.MaxMessage)
	origin, err := intercept.OriginCodec.Receive(wire)
	if err != nil {
		return
	}
	f := r.Policy.Open(policy.ParseOrigin(origin.Address))
	pumps := r.Pumps.Track(f.String(), func() {
		f.Cut(pump.ErrEvicted)
		hostsock.Reset(stream)
	})
	defer pumps.Release()
	defer f.Close()
	far, err := r.dialOrigin(f)
	if err != nil {
		_ = intercept.DialedCodec.Send(wire, intercept.Dialed{Error: err.Error()}) // credd may have given up.
		return
	}
	if err := intercept.DialedCodec.Send(wire, intercept.Dialed{}); err != nil {
		return
	}
	// How it ends does not matter here: TLS tells both of its ends whether it was cut.
	ended := make(chan struct{})
	pumps.Splice(stream, far.Conn, pumps.Outward.Copy, func(error) { close(ended) })
	<-ended
}

func (r *Relay) dialOrigin(f *policy.Flow) (dial.Route, error) {
	if !r.Policy.Current().Intercepts(f.String()) {
		r.Journal.Deny(f.String(), errNotIntercepted.Error())
		return dial.Route{}, errNotIntercepted
	}
	far, err := r.Dialer.Dial(f)
	if far.Forward != nil {
		return dial.Route{}, proxy.ErrNoTunnel // credd speaks TLS, which such a proxy does not carry.
	}
	return far, err
}
