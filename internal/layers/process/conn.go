//go:build linux

package process

import (
	"context"
	"encoding/gob"
	"errors"
	"net"
	"sync"
)

// ErrClosed is Call's answer once the other process has gone.
var ErrClosed = errors.New("the connection has ended")

// Conn is one end of a connection between the driver and a layer's process. This
// end makes calls with requests of type Out, and answers those of type In.
type Conn[Out, In any] struct {
	conn   net.Conn
	ctx    context.Context
	close  context.CancelFunc
	outbox chan message[Out]

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan string
}

// message is a request, or the answer to the other end's request with this ID.
type message[T any] struct {
	ID       uint64
	Request  T
	IsAnswer bool
	Failure  string
}

// NewConn takes over a connection. Nothing is sent or received until Serve.
func NewConn[Out, In any](conn net.Conn) *Conn[Out, In] {
	c := &Conn[Out, In]{conn: conn, outbox: make(chan message[Out]), waiting: map[uint64]chan string{}}
	c.ctx, c.close = context.WithCancel(context.Background())
	return c
}

// Serve returns when the connection ends. Each request is handled in a goroutine
// of its own, with a context that ends with the connection.
func (c *Conn[Out, In]) Serve(handle func(context.Context, In) error) {
	defer c.Close()
	go c.write()
	for decoder := gob.NewDecoder(c.conn); ; {
		var m message[In]
		if decoder.Decode(&m) != nil {
			return
		}
		if m.IsAnswer {
			c.deliver(m.ID, m.Failure)
			continue
		}
		go func() {
			answer := message[Out]{ID: m.ID, IsAnswer: true, Failure: errorText(handle(c.ctx, m.Request))}
			_ = c.send(c.ctx, answer) // It fails only when nobody is left to hear it.
		}()
	}
}

// write has a goroutine to itself, so that no caller waits on a process that does not read.
func (c *Conn[Out, In]) write() {
	defer c.Close()
	for encoder := gob.NewEncoder(c.conn); ; {
		select {
		case m := <-c.outbox:
			if encoder.Encode(m) != nil {
				return
			}
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Conn[Out, In]) send(ctx context.Context, m message[Out]) error {
	select {
	case c.outbox <- m:
		return nil
	case <-c.ctx.Done():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn[Out, In]) deliver(id uint64, failure string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer, awaited := c.waiting[id]; awaited {
		answer <- failure
		delete(c.waiting, id)
	}
}

// Call returns what the other end's handler returned. If ctx ends first, the
// request may still be carried out.
func (c *Conn[Out, In]) Call(ctx context.Context, request Out) error {
	answer := make(chan string, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = answer
	c.mu.Unlock()
	defer c.deliver(id, "") // Forgets a call that was given up.

	if err := c.send(ctx, message[Out]{ID: id, Request: request}); err != nil {
		return err
	}
	select {
	case failure := <-answer:
		if failure != "" {
			return errors.New(failure)
		}
		return nil
	case <-c.ctx.Done():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Closed reports whether the connection has ended.
func (c *Conn[Out, In]) Closed() bool { return c.ctx.Err() != nil }

// Close ends the connection.
func (c *Conn[Out, In]) Close() {
	c.close()
	c.conn.Close()
}
