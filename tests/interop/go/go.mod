module duemq/interop

go 1.27

require github.com/Azure/go-amqp v1.8.0
