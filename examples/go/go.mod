module duemq/reminder

go 1.27

require github.com/Azure/go-amqp v1.8.0
