"""The `lifelike` level: clothed people in lit, cluttered scenes, framed as photos are."""
