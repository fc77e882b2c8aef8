package interop

import (
	"strconv"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
)

func TestATimeOrAnIntegerIsADeliveryTime(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	sender, receiver := c.sender(queue, nil), c.receiver(queue, nil)
	for _, spell := range []func(time.Time) any{
		func(due time.Time) any { return due },
		func(due time.Time) any { return due.UnixMilli() },
		func(due time.Time) any { return due.Format(time.RFC3339Nano) },
	} {
		due := time.Now().Add(300 * time.Millisecond)
		c.send(sender, "later", amqp.Annotations{"x-opt-scheduled-enqueue-time": spell(due)})
		c.check(receiver.AcceptMessage(c.ctx, c.take(receiver, "later")))
		c.notBefore(due)
	}
}

func TestATimeInTheWrongUnitIsRejected(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	sender := c.sender(queue, nil)
	for _, wrong := range []int64{time.Now().Unix(), time.Now().UnixMicro(), time.Now().UnixNano()} {
		err := sender.Send(c.ctx, message("a", amqp.Annotations{"x-opt-delivery-time": wrong}), nil)
		c.refused(err, amqp.ErrCondInvalidField)
	}
	c.holds(queue)
}

func TestModifiedWithADelayRetriesLater(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	c.send(c.sender(queue, nil), "job", nil)
	receiver := c.receiver(queue, nil)
	first := c.take(receiver, "job")
	due := time.Now().Add(400 * time.Millisecond)
	later := &amqp.ModifyMessageOptions{DeliveryFailed: true, Annotations: amqp.Annotations{"x-opt-delivery-delay": 400}}
	c.check(receiver.ModifyMessage(c.ctx, first, later))
	c.equal(c.take(receiver, "job").Header.DeliveryCount, uint32(1))
	c.notBefore(due)
}

func TestAMessageIsCancelledOrDeliveredNeverBoth(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	sender := c.sender(queue, nil)
	var delivered []string
	for number := range 200 {
		id := strconv.Itoa(number)
		// The last is out of the race, so at least one cancel wins.
		delay := 1 + number%4 + number/199*3_600_000
		c.send(sender, id, amqp.Annotations{"x-opt-schedule-id": id, "x-opt-delivery-delay": delay})
		if err := sender.Send(c.ctx, message("", amqp.Annotations{"x-opt-schedule-cancel": id}), nil); err != nil {
			c.refused(err, amqp.ErrCondNotFound)
			c.equal(number < 199, true)
			delivered = append(delivered, id)
		}
	}
	// By now any message that a cancel missed is due.
	time.Sleep(10 * time.Millisecond)
	c.holds(queue, delivered...)
}
