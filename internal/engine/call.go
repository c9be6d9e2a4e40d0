package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Work is the driver's handler for one request.
type Work func(context.Context) (proto.Message, error)

// call is one CSI call on its way through the rules.
type call struct {
	engine  *Engine
	request proto.Message
	rpc     faults.RPC
	work    Work
	ids     []storage.ID
	// subjects are those of ids that this node has.
	subjects []*subject
	// locked says that the rules and the work run under the locks of ids.
	locked bool

	fired []string
	// culprit is the innermost rule that had a hand in the answer.
	culprit link
	worked  bool
}

// link is a rule that a call passes through.
type link struct {
	subject *subject
	run     *run
}

// Handle answers a call that has passed driver.Check, and also returns the
// rules that fired.
//
// The node's rules come first and then the volume's, each in the order written.
// Those that wait all do so first. The rest then wrap one another and the work,
// so a rule that answers a call hides it from those after it.
func (e *Engine) Handle(ctx context.Context, request proto.Message, work Work) (proto.Message, []string, error) {
	c := &call{engine: e, request: request, rpc: faults.RPCOf(request), work: work, ids: e.VolumesOf(ctx, request)}
	response, err := c.answer(ctx)
	return response, c.fired, err
}

func (c *call) answer(ctx context.Context) (proto.Message, error) {
	if err := c.findSubjects(); err != nil {
		return nil, err
	}
	for _, s := range c.subjects {
		s.refresh(ctx)
	}
	if len(c.engine.node.runs()) > 0 {
		c.engine.node.reconcileNow()
	}
	if err := c.checkRules(); err != nil {
		return nil, c.failBeforeLock(ctx, err)
	}
	if modify, ok := c.request.(*csi.ControllerModifyVolumeRequest); ok && len(c.subjects) == 1 {
		s, parameters := c.subjects[0], modify.GetMutableParameters()
		if s.changesRules(parameters) {
			defer s.reconcileNow()
			return &csi.ControllerModifyVolumeResponse{}, s.modify(parameters)
		}
		// Parameters that an annotation overrides show only once it has gone,
		// so storing them now is also the catching up of a skipped call.
		response, err := c.meetRules(ctx)
		if err == nil || c.worked {
			err = cmp.Or(err, s.modify(parameters))
		}
		return response, err
	}
	return c.meetRules(ctx)
}

func (c *call) meetRules(ctx context.Context) (proto.Message, error) {
	if err := c.wait(ctx); err != nil {
		return nil, c.failBeforeLock(ctx, err)
	}
	if c.locked = c.rpc.Changes() && !sharingOf(ctx).PassesOn; c.locked {
		return c.answerLocked(ctx)
	}
	response, err := c.through(c.links())(ctx)
	if r, ok := response.(*csi.ControllerGetVolumeResponse); ok && r.GetVolume() != nil && len(c.subjects) == 1 {
		// With no cluster, this is where a caller reads the status.
		text, _ := json.Marshal(c.subjects[0].status()) // A Status has only plain fields.
		r.Volume.VolumeContext = map[string]string{faults.StatusKey: string(text)}
	}
	return response, err
}

// checkRules fails the calls that set a volume up while its rules are invalid,
// so that no test passes for want of a fault.
func (c *call) checkRules() error {
	_, parameters := newVolume(c.request)
	if modify, ok := c.request.(*csi.ControllerModifyVolumeRequest); ok {
		parameters = modify.GetMutableParameters()
	}
	if err := checkParameterRules(parameters); err != nil {
		return err
	}
	setsUp := []faults.RPC{faults.CreateVolume, faults.ControllerPublishVolume, faults.NodeStageVolume, faults.NodePublishVolume}
	if !slices.Contains(setsUp, c.rpc) || len(c.subjects) == 0 {
		return nil
	}
	return cmp.Or(c.subjects[0].refuseInvalid(), c.engine.node.refuseInvalid())
}

// links returns the rules that strike calls, in order.
func (c *call) links() []link {
	if len(c.subjects) == 0 {
		return nil
	}
	var links []link
	for _, s := range append([]*subject{c.engine.node}, c.subjects...) {
		for _, r := range s.runs() {
			if r.rule.Fault.Call != nil {
				links = append(links, link{s, r})
			}
		}
	}
	return links
}

// meet returns the call as a rule's hooks see it, or nil if the rule is not in force.
func (c *call) meet(l link) *faults.Call {
	owner := l.subject
	if owner.volume == nil {
		owner = c.subjects[0]
	}
	claim := owner.ref().Claim
	l.subject.mu.Lock()
	defer l.subject.mu.Unlock()
	if !l.subject.usable(l.run, claim, time.Now()) {
		return nil
	}
	met := &faults.Call{Env: l.subject.scene(l.run), RPC: c.rpc, Request: c.request}
	met.Volume = rolesOf(owner.volume)
	return met
}

func (c *call) isChance(l link, met *faults.Call) bool {
	when := l.run.rule.Fault.Call.When
	return l.run.rule.Strikes(c.rpc) && (when == nil || when(met))
}

// fires gives a rule its chance. While it waits, a rule counts as in force.
func (c *call) fires(l link, met *faults.Call, waits bool) bool {
	l.subject.mu.Lock()
	defer l.subject.mu.Unlock()
	if !l.subject.chance(l.run, journal.SurvivesPowerLoss) {
		return false
	}
	met.FirstFired, met.Random = l.run.FirstFired, l.run.Random()
	c.fired, c.culprit = append(c.fired, l.run.Text), l
	if waits {
		l.run.blocking++
	}
	return true
}

// wait runs the rules that hold a call up. They do so outside the volume's lock,
// unless holding it is their point.
func (c *call) wait(ctx context.Context) error {
	for _, l := range c.links() {
		hooks := l.run.rule.Fault.Call
		if hooks.Wait == nil && hooks.Refuse == nil {
			continue
		}
		if met := c.meet(l); met != nil && c.isChance(l, met) {
			if err := c.waitFor(ctx, l, met); err != nil {
				return err
			}
		}
	}
	if awaitTurn := sharingOf(ctx).AwaitTurn; awaitTurn != nil {
		return awaitTurn()
	}
	return nil
}

func (c *call) waitFor(ctx context.Context, l link, met *faults.Call) error {
	hooks := l.run.rule.Fault.Call
	if hooks.BlocksOthers {
		release, err := c.engine.Store.BeginOperation(l.subject.id())
		if err != nil {
			return err
		}
		defer release()
	}
	if !c.fires(l, met, true) {
		return nil
	}
	wait := hooks.Wait
	if wait == nil {
		wait = hooks.Refuse
	}
	err := wait(ctx, met)
	l.subject.mu.Lock()
	l.run.blocking--
	l.subject.wake(0)
	l.subject.mu.Unlock()
	return cmp.Or(err, ctx.Err()) // A caller that has left may have moved on to undoing.
}

// failBeforeLock accounts for an error that a caller gets with no work done.
func (c *call) failBeforeLock(ctx context.Context, failure error) error {
	if len(c.subjects) != 1 || !isFinal(failure) {
		return failure
	}
	s := c.subjects[0]
	unlock, _ := c.engine.Store.Lock(context.Background(), s.id()) // Only a context can fail it.
	defer unlock()
	s.logFailure("accounting for a call", c.account(ctx, s, true, failure))
	s.reconcile(ctx)
	return failure
}

func (c *call) answerLocked(ctx context.Context) (proto.Message, error) {
	store := c.engine.Store
	for _, id := range c.ids {
		// A snapshot does not change its volume, so it neither is turned away
		// nor turns others away: it only takes its turn.
		if !c.rpc.Facts().OfSnapshots {
			release, err := store.BeginOperation(id)
			if err != nil {
				return nil, err
			}
			defer release()
		}
	}
	ids := c.ids
	if create, ok := c.request.(*csi.CreateVolumeRequest); ok && create.GetVolumeContentSource().GetVolume() != nil {
		ids = append(slices.Clip(ids), storage.ParseID(create.GetVolumeContentSource().GetVolume().GetVolumeId()))
	}
	unlock, err := store.Lock(ctx, ids...)
	if err != nil {
		return nil, err
	}
	defer unlock()
	for _, s := range c.subjects {
		if !s.isCurrent() {
			return nil, status.Errorf(codes.Aborted, "volume %s was deleted or moved during the call", s.id())
		}
		s.reconcile(ctx)
		defer c.finish(ctx, s)
	}
	if len(c.subjects) != 1 {
		return c.through(c.links())(ctx)
	}

	s := c.subjects[0]
	at, undoes := stepOf(c.request)
	wasMounted := s.isMounted(at)
	links := c.links()
	if len(links) > 0 && at.isMount() && !wasMounted && !undoes {
		// If the driver dies in the call, the caller never hears of the mount.
		s.logFailure("storing the rules", s.edit(func() bool { return s.doubt(at, true) }))
	}
	s.chooseLayer()
	response, err := c.through(links)(ctx)
	if failure := c.account(ctx, s, wasMounted, err); failure != nil {
		s.logFailure("accounting for a call", failure)
		if !c.worked {
			err = cmp.Or(err, failure) // A false OK that is not on record could never heal.
		}
	}
	if c.rpc == faults.NodeExpandVolume && errors.Is(err, storage.ErrWrongState) {
		// Kubelet takes this error to mean "try later", and shows it to no one.
		c.engine.Cluster.Warn(s.ref(), "FileSystemResizeDeferred", err.Error())
	}
	if state := s.volume.State(); err == nil && c.rpc == faults.NodeUnpublishVolume && state.Inline() && !state.Created {
		s.discard()
	}
	return response, err
}

func (c *call) finish(ctx context.Context, s *subject) {
	if s.isCurrent() {
		s.reconcile(ctx)
	}
}

// through returns the work as wrapped by the rules.
func (c *call) through(links []link) Work {
	if len(links) == 0 {
		return func(ctx context.Context) (proto.Message, error) {
			response, err := c.work(ctx)
			c.worked = err == nil
			return response, err
		}
	}
	l, next := links[0], c.through(links[1:])
	return func(ctx context.Context) (proto.Message, error) {
		met, hooks := c.meet(l), l.run.rule.Fault.Call
		if met == nil || c.isForAnotherNode() {
			return next(ctx)
		}
		met.Work = next
		if also := hooks.Also[c.rpc]; also != nil {
			c.culprit = l
			return also(ctx, met)
		}
		if hooks.Edit != nil && c.isChance(l, met) {
			response, err := next(ctx)
			if err == nil && c.fires(l, met, false) {
				hooks.Edit(met, response)
			}
			return response, err
		}
		if hooks.Strike == nil || !c.isChance(l, met) {
			return next(ctx)
		}
		if c.fires(l, met, false) {
			return hooks.Strike(ctx, met)
		}
		if !hooks.Lasting && c.locked && l.subject.volume != nil {
			// What the rule left at an earlier chance must not fail this one.
			l.subject.heal(context.WithoutCancel(ctx), []*run{l.run}, func(*run) bool { return true })
		}
		return next(ctx)
	}
}
